#compdef latent
local -a candidates
candidates=(${(f)"$(latent --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
if (( ! $#candidates )); then
    _files
elif [[ $candidates[1] == *= ]]; then
    compadd -S '' -a candidates
else
    compadd -a candidates
fi
