function __latent_candidates
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    latent --complete $words[2..] "$typed" 2>/dev/null
end
complete -c latent -n '__latent_candidates | string length -q' -f -a '(__latent_candidates)'
