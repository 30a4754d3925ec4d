package shell

import "strings"

// parts are the optional parts of the prelude. Bash parses the prelude for each task, so a text gets only the parts
// that it uses.
type parts struct {
	pipelines, jobs, exit, errexit bool
	traced                         bool   // the text has `set -x`, so the checks run with stderr redirected
	killed                         string // a pattern for the codes of background jobs that the text ends itself
}

// The prelude defines the shell functions that the checks call. They take a command's number, and these flags:
//
//	t  the text tests the command's exit code itself
//	p  the command writes to a pipe, so a SIGPIPE only means that the reader has had enough
//	q  the command asks a question, as grep does, so exit code 1 is an answer
//	m  the command is a member of a pipeline, and not the last one
//
// A function in the user's text cannot know how it will be called, so variables carry the same facts:
//
//	_sortie_tested, _sortie_piped  the flags t and p
//	_sortie_lax, _sortie_last      `set +e` and `set +o pipefail`
//	_sortie_inner                  this subshell's exit code goes unread, so its failure must kill the whole text
//	_sortie_ran                    a compound command has run, so its code is not that of a failed redirection
//
// The text is killed with SIGPIPE, because for that signal a shell runs its EXIT trap and prints nothing.
const (
	baseFunctions = `
unset _sortie_tested _sortie_piped _sortie_lax _sortie_last _sortie_inner _sortie_ran _sortie_owner;
_sortie_tell() { command echo ID "$@" 2>/dev/null >>PIPE || :; };
_sortie_keep() { return "$1"; };
_sortie_stop() {
	case ${_sortie_lax-}${_sortie_tested-}${_sortie_ran-} in ?*) _sortie_ran=; return "$1";; esac;
	case $1:$3${_sortie_piped-}${_sortie_last-} in *t* | 141:*p* | 1:*q* | *m*l) return "$1";; esac;
	case ${_sortie_inner-} in ?*) _sortie_tell aborted "$1" "$2"; kill -s PIPE "$$" 0 2>/dev/null;; esac;
	_sortie_tell failed "$1" "$2";
	UNQUIET exit "$1";
};
_sortie_check() { case $1 in 0) _sortie_ran=;; *) _sortie_stop "$@";; esac; };`

	// These need bash.
	pipelineFunctions = `
_sortie_pipe() {
	_sortie_codes=("${PIPESTATUS[@]}");
	local _sortie_number=$1 _sortie_code;
	for _sortie_code in "${_sortie_codes[@]}"; do
		shift;
		case $_sortie_code:$1${_sortie_last-} in
			0:* | 141:*m* | 1:*q*m* | *m*l) ;;
			*) _sortie_stop "$_sortie_code" "$_sortie_number" "$1"; return "$_sortie_code";;
		esac;
		_sortie_number=$((_sortie_number + 1));
	done;
};`

	// _sortie_jobs lists PID:NUMBER for each background job of this subshell that nothing has waited for. A trapped
	// signal interrupts a wait, which is not a failure. Only a second wait can tell that from the job's own exit code.
	jobFunctions = `
_sortie_own() {
	local _sortie_pid="${BASHPID-}" _sortie_rest;
	[ -n "$_sortie_pid" ] || IFS=' ' read -r _sortie_pid _sortie_rest </proc/self/stat;
	[ "$_sortie_pid" = "${_sortie_owner-}" ] || _sortie_jobs=' ' _sortie_owner=$_sortie_pid;
};
_sortie_job() { _sortie_own; [ -n "${_sortie_lax-}${_sortie_tested-}" ] || _sortie_jobs="$_sortie_jobs$!:$1 "; };
_sortie_wait() {
	local _sortie_number="$1" _sortie_flags="$2" _sortie_all= _sortie_first= _sortie_code=0;
	local _sortie_pid _sortie_at _sortie_rest;
	shift 2;
	_sortie_own;
	case ${1-} in
		-*) wait "$@" || _sortie_stop "$?" "$_sortie_number" "$_sortie_flags"; return;;
		'') _sortie_all=1; eval "set -- $_sortie_jobs";;
	esac;
	for _sortie_pid in "$@"; do
		_sortie_pid=${_sortie_pid%:*} _sortie_code=0 _sortie_at=$_sortie_number;
		wait "$_sortie_pid" || _sortie_code=$?;
		if [ "$_sortie_code" -gt 128 ]; then
			if kill -0 "$_sortie_pid" 2>/dev/null; then return "$_sortie_code"; fi;
			_sortie_rest=0;
			wait "$_sortie_pid" 2>/dev/null || _sortie_rest=$?;
			[ "$_sortie_rest" = 127 ] || _sortie_code=$_sortie_rest;
		fi;
		case $_sortie_jobs in *" $_sortie_pid:"*)
			_sortie_rest=${_sortie_jobs#*" $_sortie_pid:"};
			_sortie_at=${_sortie_rest%% *} _sortie_jobs="${_sortie_jobs%%" $_sortie_pid:"*} ${_sortie_rest#* }";;
		esac;
		case $_sortie_code in KILLED) ;; *) _sortie_first=${_sortie_first:-"$_sortie_code $_sortie_at"};; esac;
	done;
	[ -z "$_sortie_first" ] || _sortie_stop "${_sortie_first% *}" "${_sortie_first#* }" "$_sortie_flags" || return;
	[ -n "$_sortie_all" ] || return "$_sortie_code";
	wait;
};
_sortie_end() {
	local _sortie_status="$1" _sortie_each;
	_sortie_own;
	eval "set -- $_sortie_jobs";
	for _sortie_each in "$@"; do
		if kill -0 "${_sortie_each%:*}" 2>/dev/null; then LEAVE; else _sortie_wait 0 - "$_sortie_each" || :; fi;
	done;
	return "$_sortie_status";
};`

	exitFunction = `
_sortie_exit() {
	set -- "$1" "${2-$?}";
	case $2:${_sortie_inner-} in 0:*) ENDJOBS;; *:?*) _sortie_stop "$2" "$1" - || :;; esac;
	exit "$2";
};`

	// If the text has `set -e`, bash exits before a check is reached, so this trap names the failed command instead.
	errexitTrap = `
_sortie_blame() {
	local _sortie_code=$1 _sortie_number=${_sortie_at--1};
	while shift && [ "${1-$_sortie_code}" != "$_sortie_code" ]; do _sortie_number=$((_sortie_number + 1)); done;
	case $- in *e*) _sortie_stop "$_sortie_code" "$_sortie_number" - || :;; esac;
};
set -E;
trap '{ _sortie_blame "$?" "${PIPESTATUS[@]}"; }QUIET' ERR;`
)

// quiet keeps a check out of the trace of `set -x`. The real stderr is kept for the user's EXIT trap.
const (
	quiet     = " 97>&2 2>/dev/null"
	unquieted = `{ : >&97; } 2>/dev/null && exit "$1" 2>&97;`
)

// prelude defines the functions that the checks call, in one line, so that the text's lines keep their numbers.
func prelude(uses parts, pipe, id string) string {
	text, endJobs, unquiet, hush := baseFunctions, ":", "", ""
	if uses.pipelines {
		text += pipelineFunctions
	}
	if uses.jobs {
		text, endJobs = text+jobFunctions, "_sortie_end 0"
	}
	leave := `_sortie_tell left "${_sortie_each%:*}" "${_sortie_each#*:}"`
	if uses.killed != "" { // a job that has just been told to end may do so with any code
		leave = ":"
	}
	if uses.exit {
		text += exitFunction
	}
	if uses.errexit {
		text += errexitTrap
	}
	if uses.traced {
		unquiet, hush = unquieted, quiet
	}
	for _, pair := range [][2]string{
		{"\n", " "}, {"\t", ""}, {"UNQUIET", unquiet}, {"QUIET", hush}, {"KILLED", "0" + uses.killed},
		{"ENDJOBS", endJobs}, {"LEAVE", leave}, {" ID ", " " + id + " "}, {">>PIPE", ">>" + pipe},
	} {
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}
