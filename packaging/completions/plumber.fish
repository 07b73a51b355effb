# Commands and options come from plumber --help, so they are always those of the binary.

function __plumber_help
    set -l program (commandline -opc)[1]
    set program (string replace -r '^~/' $HOME/ -- $program)
    $program $argv --help 2>/dev/null
end

function __plumber_value -a option placeholder token
    switch $option:$placeholder
        case '--color:*'
            printf '%s\n' auto always never
        case '--capture:*'
            printf '%s\n' stop fork
        case '--roots:*'
            set -l before (string replace -r '[^,]*$' '' -- "$token")
            printf '%s\n' "$before"{static,stack,register,tls,mapping,kernel}
        case '*:PID'
            __fish_complete_pids
        case '*:FILE' '*:CORE' '*:EXE'
            __fish_complete_path "$token"
        case '*:DIR'
            __fish_complete_directories "$token"
    end
end

function __plumber_complete
    set -l words (commandline -opc)
    set -l token (commandline -ct)
    set -l overview (__plumber_help)
    set -l commands (string replace -rf '^  ([a-z][a-z-]*) [^a-z]*' '$1'\t -- $overview)
    set -l command
    for word in $words[2..]
        contains -- $word (string split -f1 \t -- $commands); and set command $word; and break
    end

    # The option whose value this may be: the word before, or what stands before an =.
    set -l option $words[-1]
    set -l attached (string match -r -- '^--[a-z-]+=' "$token")
    if set -q attached[1]
        set option (string trim -r -c = -- $attached)
        set token (string split -m1 -f2 = -- $token)
    end

    set -l options
    for line in (__plumber_help $command)
        string match -qr -- '^ +(?:(?<short>-.), )?(?<long>--[a-z-]+) (?<value>[A-Z]*) *(?<help>.*)' $line
        or continue
        if test -n "$value"; and contains -- $option $short $long
            printf '%s\n' "$attached"(__plumber_value $long $value "$token")
            return
        end
        set -a options $long\t$help
    end

    if string match -q -- '-*' "$token"
        printf '%s\n' $options
    else if not set -q command[1]
        printf '%s\n' $commands
        string match -q -- "$token*" $commands; or __fish_complete_path "$token"
    else if string match -qr -- "^  $command (\[?FILE|A B)" $overview
        __fish_complete_path "$token"
    end
end

complete -c plumber -f -a '(__plumber_complete)'
