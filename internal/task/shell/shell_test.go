package shell

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The shells under test. The variables name others, such as an old bash.
var (
	bash = cmp.Or(os.Getenv("SORTIE_TEST_BASH"), "bash")
	sh   = cmp.Or(os.Getenv("SORTIE_TEST_SH"), "/bin/sh")
)

type outcome struct {
	stdout, stderr, where string
	code                  int
}

// run starts a shell in a folder that has the file `data`. A file stands in for the worker's pipe.
func run(t *testing.T, program string, script *Script) (o outcome) {
	t.Helper()
	dir := t.TempDir()
	files := map[string]string{"data": "a\nb\n", "lib": "false; libf() { false | true; false; echo lib; }; true"}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pipe := filepath.Join(dir, ".reports")
	var stdout, stderr bytes.Buffer
	command := exec.Command(program, script.Args(pipe, "7")...)
	command.Dir, command.Stdout, command.Stderr = dir, &stdout, &stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	o = outcome{stdout: stdout.String(), stderr: stderr.String(), code: command.ProcessState.ExitCode()}
	if status := command.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		o.code = 128 + int(status.Signal())
	}
	written, _ := os.ReadFile(pipe)
	var reports []string
	for line := range strings.Lines(string(written)) {
		reports = append(reports, strings.TrimSpace(strings.TrimPrefix(line, "7 ")))
	}
	if failure := script.Failure(reports, o.code); failure != nil {
		o.code, o.where = failure.Code, failure.Where+failure.Fault
	}
	return o
}

type failing struct {
	text   string
	code   int
	where  string
	stdout string
}

var failingAnywhere = []failing{
	{"cat missing | sort > out; echo on", 1, "`cat missing`", ""},
	{"true | sh -c 'exit 3' | cat; echo on", 3, "`sh -c 'exit 3'`", ""},
	{"sh -c 'kill -9 $$' | cat; echo on", 137, "`sh -c 'kill -9 $$'`", ""},
	{"true | sh -c 'kill -PIPE $$'; echo on", 141, "`sh -c 'kill -PIPE $$'`", ""},
	{"# note\necho a\n\nfalse\necho on", 1, "`false` on line 4", "a\n"},
	{"echo a; sh -c 'exit 4'", 4, "`sh -c 'exit 4'`", "a\n"},
	{"true && sh -c 'exit 4'", 4, "`sh -c 'exit 4'`", ""},
	{"echo a; exit 4; true", 4, "", "a\n"},
	{"false && echo no; echo on", 1, "`false`", ""},
	{"true && false && echo no\necho on", 1, "`false` on line 1", ""},
	{"test -f data && false; echo on", 1, "`false`", ""},
	{"false || false; echo on", 1, "`false`", ""},
	{"grep -q a missing && echo no; echo on", 2, "`grep -q a missing`", ""},
	{"cat missing | grep -q a && echo no; echo on", 1, "`cat missing`", ""},
	{"true; grep -q c data && echo no", 1, "`grep -q c data`", ""},
	{"f() { false; }; f || true; eval true || true; false; echo on", 1, "`false`", ""},
	{"grep c data; echo on", 1, "`grep c data`", ""},
	{"echo $(cat missing)", 1, "`cat missing`", ""},
	{"echo \"`cat missing`\"", 1, "`cat missing`", ""},
	{"echo `echo \\`echo a\\`; false`", 1, "``echo \\`echo a\\`; false``", ""},
	{"echo $(echo $(false; echo no)) | cat; echo on", 1, "`false`", ""},
	{"export X=$(false); echo on", 1, "`false`", ""},
	{"x=$(false); echo on", 1, "`x=$(false)`", ""},
	{"x=$(false) y=$(true); echo on", 1, "`false`", ""},
	{"x=$(test -f data && false); echo on", 1, "`false`", ""},
	{"f() { local x=$(false); echo no; }; f", 1, "`false`", ""},
	{"f() { false; echo no; }; f && echo no; echo on", 1, "`false`", ""},
	{"f() { false; echo no; }; echo $(f)", 1, "`false`", ""},
	{"f() { return 5; }; f; echo on", 5, "`f`", ""},
	{"die() { exit 6; }; echo $(false || die)", 6, "`exit 6`", ""},
	{"cat <<END\n$(false)\nEND", 1, "`false` on line 2", ""},
	{"for x in $(cat missing); do :; done; echo on", 1, "`cat missing`", ""},
	{"for x in 1 2; do echo $x; test $x = 2; done", 1, "`test $x = 2`", "1\n"},
	{"(false; echo no); echo on", 1, "`false`", ""},
	{"{ false; echo no; } | cat; echo on", 1, "`false`", ""},
	{"case a in a) false;; esac; echo on", 1, "`false`", ""},
	{"sh -c 'exit 3' & true & wait; echo on", 3, "`sh -c 'exit 3'`", ""},
	{"false & a=$!; true & wait $a $!; echo on", 1, "`false`", ""},
	{"(sleep 0.05; false) & true", 1, "`false`", ""},
	{"echo a | while read x; do false & done; wait; sleep 5", 1, "`false`", ""},
	{"(false &); wait; sleep 5", 1, "`false`", ""},
	{"false | cat & wait; echo on", 1, "`false`", ""},
	{"false & p=$!; while kill -0 $p 2>/dev/null; do sleep 0.01; done", 1, "`false`", ""},
	{"set +e; false; set -e; false | cat; echo on", 1, "`false`", ""},
	{"set +o pipefail; false | true; test a = b; echo on", 1, "`test a = b`", ""},
	{"trap 'echo $?' EXIT; sh -c 'exit 3'; echo on", 3, "`sh -c 'exit 3'`", "3\n"},
	{"false é \xff\r\necho on", 1, "`false é ?\r` on line 1", ""},
}

var failingInBash = []failing{
	{"cd missing && make; echo on", 1, "`cd missing`", ""},
	{"(exit 3) | (exit 4)", 3, "`(exit 3)`", ""},
	{"sort <(cat missing)", 1, "`cat missing`", ""},
	{"echo $(< missing)", 1, "`< missing`", ""},
	{"echo a | tee >(cat > /dev/null; false) > /dev/null", 1, "`false`", ""},
	{"while read x; do :; done < missing; echo on", 1, "`< missing`", ""},
	{"while read x; do :; done < <(false); echo on", 1, "`false`", ""},
	{"time false; echo on", 1, "`false`", ""},
	{"i=0; ((i++)); echo on", 1, "`((i++))`", ""},
	{"false | cat || exit 9", 9, "", ""},
	{"(echo a; false) | grep a > found || exit 9", 9, "", ""},
	{"(echo a; false) | grep -v b || exit 9", 9, "", "a\n"},
	{"for i in 07 08 09; do echo $((i+1)); done\necho on", 1, "", "8\n"},
	{"x=1.5\ncat <<E\nbefore\nE\ny=$((x*2)) # so\n! false &\necho on", 1, "", "before\n"},
	{"shopt -s failglob\necho *.missing\necho on", 1, "", ""},
	{"trap 'echo trapped' ERR; false; echo on", 1, "`false`", "trapped\n"},
	{"set -euo pipefail; true | (exit 3) | cat; echo on", 3, "`(exit 3)`", ""},
	{"set -e\nf() {\n  false\n}\nf\necho on", 1, "`false` on line 3", ""},
	{"set -e; sort <(false); echo on", 1, "`false`", ""},
	{"exec 2>&1; trap '{ set +x; } 2>/dev/null; echo end >&2' EXIT; set -x; false; true",
		1, "`false`", "+ false\nend\n"},
	{"set -e; source lib; echo on", 1, "`source lib`", ""},
	{strings.Repeat("true\n", 5000) + "false\necho on", 1, "`false` on line 5001", ""},
}

func TestTextStopsAtItsFirstFailingCommand(t *testing.T) {
	t.Parallel()
	expect := func(program string, dialect Dialect, cases []failing) {
		for _, c := range cases {
			got := run(t, program, Check(c.text, dialect))
			if got.code != c.code || got.where != c.where || got.stdout != c.stdout {
				t.Errorf("%s: %.200q gave %+v", program, c.text, got)
			}
		}
	}
	expect(bash, Bash, failingAnywhere)
	expect(bash, Bash, failingInBash)
	expect(sh, Sh, failingAnywhere)
}

var unchangedAnywhere = []string{
	"yes | head -1; echo on",
	"x=$(yes | head -1); echo $x $(yes | head -1)",
	"if yes | grep -q y; then echo found; fi",
	"if diff data /dev/null | grep -q a; then echo found; fi",
	"yes | head -1 && echo next",
	"f() { yes; echo after >&2; }; (f | head -1); { yes; echo after >&2; } | head -1",
	"test -f missing && echo no; [ -f data ] && grep -q c data && echo no; cat data | grep -q c && echo no; echo on",
	"command -v missing-program || echo none; x=$(test -f missing && echo yes); echo $x $(test -f missing && echo yes)",
	"test -f missing && echo no",
	"false || true; ! true; if false; then :; elif false; then :; else echo $?; fi; until true; do :; done",
	"false && echo no || echo $?",
	"f() { false; echo in; }; f || true; if f; then :; fi; echo on",
	"f() { echo $?; }; false || f; ! true; f; ! true; echo $(echo $?)",
	"x=$(false) || echo $?; if [ -z \"$(grep c data)\" ]; then echo none; fi",
	"set +e; false; echo $?; echo $(false); false & wait; cd missing && echo no; sh -c 'exit 3'; exit",
	"set +e; (set -e; false; echo no); echo $?",
	". ./lib; libf; eval 'false; echo on'",
	"[ $(echo 3 | cat) -ge 3 ] || echo less",
	"x=$((1+1))\n# so\necho $x\necho $((x*2))",
	`set -a; f() { echo $1 | cat && echo b; }; bash -c "f 1 2>&1 | grep -c _sortie" || true`,
	"sleep 60 & sleep 0.05; kill $!; wait 2>/dev/null; false & wait $! || echo $?",
	"true & (true & wait); wait; true &",
	"echo a & ! true &",
	"cat <<A | sort; cat <<-B # note\nb\na $(echo c)\nA\n\tb\n\tB\nx=$(cat <<C\nc\nC\n); echo $x",
	"echo \"$(cat <<A | sort\nb\na\nA\necho c)\"",
	"echo \"$(cat <<A || true\na\nA\ncat <<B | grep -q b && echo b\nb\nB\n" +
		"while read x; do echo $x; done <<C\nc\nC\n(cat <<D\nd\nD\n)\n)\"",
	"f() { cat <<A | cat\na\nA\necho b; }; echo $(f; true\nmissing-program || true)",
	"echo $(true; missing-program || true) $(case a in (a) echo a;; esac)",
	"case a in a) true & ;; esac; wait; { true & }; wait",
	"> out echo a && <out cat; if(true)then(echo b)fi; echo \\\n c",
	"for x in a b; do test $x = a && echo $x; done > out; cat out",
	"echo a\n\nmissing-program || true\necho $LINENO $# $0",
	"echo `echo a | cat` \"`echo \"b\"`\" `echo \\`echo c\\``",
	"set -u; IFS=,; echo a | cat; true & wait; echo $-",
	"", "# only a note\n",
}

var unchangedInBash = []string{
	"mkdir d && cd $_ && echo ${PWD##*/}; echo a b; echo $_",
	"head -1 <(yes); diff <(echo a) <(echo a); echo $(<data); x=$(<data); echo $x",
	"yes | head -1; echo ${PIPESTATUS[@]}; true; echo ${PIPESTATUS[@]}",
	"false | true || true; set +e; (exit 2) | true; echo ${PIPESTATUS[0]}",
	"if yes | head -1; then echo found; fi; ! yes | head -1; echo $?",
	"set +o pipefail; false | true; if false | true; then echo on; fi",
	"f() { echo a | cat; false; echo b; }; export -f f; bash -c f",
	"trap 'echo trapped' ERR; set +e; false; true | false; echo on",
	"set -x; trap 'echo end' EXIT; true; set +e; x=$(echo a; false); false; echo $(echo b) > out; true",
	"set -euo pipefail; x=$(echo a | cat); test -f missing && echo no; false || echo $x",
	"trap 'echo signal' USR1; (sleep 0.1; command kill -USR1 $$; sleep 0.1) & wait; wait; echo on",
	"f() { false; echo in; }; g=f; ! $g; eval f || true",
	"true & wait -n || true; wait; echo on",
	"[[ a = b ]] && echo no; ((0)) && echo no; a=(1 $(echo 2)); for ((i = 0; i < 2; i++)); do echo ${a[i]}; done",
	"echo a > >(cat)", "! echo $(false)", Unchecked + "false | true; false; echo $?",
}

func TestTextWithNoUntestedFailureDoesWhatThePlainShellDoes(t *testing.T) {
	t.Parallel()
	expect := func(program string, dialect Dialect, texts []string) {
		for _, text := range texts {
			got, want := run(t, program, Check(text, dialect)), run(t, program, &Script{text: text})
			got.where = ""
			if got != want {
				t.Errorf("%s: %q\n got %+v\nwant %+v", program, text, got, want)
			}
		}
	}
	expect(bash, Bash, unchangedAnywhere)
	expect(bash, Bash, unchangedInBash)
	expect(sh, Sh, unchangedAnywhere)
}

func TestTheLastCommandTakesTheShellsPlaceWhereItDidBefore(t *testing.T) {
	t.Parallel()
	const leads = `sh -c 'read pid name state parent group rest < /proc/$$/stat; test $pid = $group'`
	texts := []string{"X", "A=$(echo a | cat) X $(true)", "cd . && X", "cd .; X", "set -e\ntrue | true\nX"}
	for _, text := range texts {
		text = strings.ReplaceAll(text, "X", leads)
		if got, want := run(t, bash, Check(text, Bash)), run(t, bash, &Script{text: text}); got.code > want.code {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestTextThatCannotBeCheckedIsRefused(t *testing.T) {
	for text, words := range map[string]string{
		"echo a\nif true; then":       "syntax error",
		"echo a; false | cat || exit": "there is no bash here",
	} {
		got := run(t, sh, Check(text, Sh))
		if got.code != 2 || got.stdout != "" || !strings.Contains(got.where, words) {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}
