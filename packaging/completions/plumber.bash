# shellcheck shell=bash
# Commands and options come from plumber --help, so they are always those of the binary.

# Prints the commands.
_plumber_commands() {
	"$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p'
}

# Prints each spelling of each option of $command, and the placeholder of its value.
_plumber_options() {
	"$program" ${command:+"$command"} --help 2>/dev/null | sed -En \
		-e 's/^  (-.), (--[a-z-]+) ([A-Z]*).*/\1 \3\n\2 \3/p' \
		-e 's/^ +(--[a-z-]+) ([A-Z]*).*/\1 \2/p'
}

_plumber_offer() {
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@" -- "$cur")
}

_plumber_value() {
	local option=$1 placeholder=$2 pids

	case $option:$placeholder in
	--color:*) _plumber_offer -W 'auto always never' ;;
	--capture:*) _plumber_offer -W 'stop fork' ;;
	--roots:*)
		local before=${cur%"${cur##*,}"}
		cur=${cur##*,}
		compopt -o nospace
		_plumber_offer -P "$before" -W 'static stack register tls mapping kernel'
		;;
	*:PID)
		pids=(/proc/[0-9]*)
		_plumber_offer -W "${pids[*]#/proc/}"
		;;
	*:FILE | *:CORE | *:EXE) _filedir ;;
	*:DIR) _filedir -d ;;
	esac
}

_plumber() {
	local cur prev words cword split program=$1 command='' commands word option placeholder
	local -a names=()

	_init_completion -s || return
	program=${program/#\~\//$HOME/}
	commands=$(_plumber_commands)
	for word in "${words[@]:1:cword-1}"; do
		[[ $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]] && command=$word && break
	done
	while read -r option placeholder; do
		if [[ $option == "$prev" && $placeholder ]]; then
			_plumber_value "$option" "$placeholder"
			return
		fi
		[[ $option == --* ]] && names+=("$option")
	done < <(_plumber_options)

	if [[ $split == true ]]; then
		return
	elif [[ $cur == -* ]]; then
		_plumber_offer -W "${names[*]}"
	elif [[ ! $command ]]; then
		_plumber_offer -W "$commands"
		((${#COMPREPLY[@]})) || _filedir
	elif "$program" --help | grep -qE "^  $command (\[?FILE|A B)"; then
		_filedir
	fi
}

complete -F _plumber plumber
