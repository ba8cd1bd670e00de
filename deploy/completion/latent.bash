# shellcheck shell=bash
_latent() {
    mapfile -t COMPREPLY < <(latent --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi
}
complete -o default -F _latent latent
complete -o default -W '--state --config --models --threads --check --help --version' latentd
