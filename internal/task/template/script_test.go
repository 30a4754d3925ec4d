package template

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sortie-hpc/sortie/internal/task"
)

func TestMain(m *testing.M) {
	// A fixed seed, which -rapid.seed on the command line overrides.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func runBash(dir, locale, script string) string {
	bash := exec.Command("bash", "-c", script)
	bash.Dir, bash.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=" + locale, "X=x"}
	output, _ := bash.CombinedOutput() // a failure shows in the output
	return string(output)
}

// hostileValue joins pieces that mean something to bash. Any that ran would change the output.
var hostileValue = rapid.Custom(func(t *rapid.T) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{
		"a", "2", " ", "\t", "\n", "\r", "'", `"`, `\`, "$", "`", "$X", "$(echo ran)", "`echo ran`", "; echo ran",
		"(", ")",
		"{", "}", ",", "..", "{index}", "{}", "*", "?", "[", "]", "~", "#", "!", "&", "|", "<", ">", "=", "-f", "%",
		"EOF", "\nEOF\n", "EOF)", "\\\n", "esac", "é", "\u00a0", "\xe9", "\x1b", "\x01", "\x7f",
	}), 0, 6).Draw(t, "pieces"), "")
})

func TestValuesReachBashUnchanged(t *testing.T) {
	// Each script prints its want, with the value in place of V.
	scripts := []struct{ text, want string }{
		{`printf '<%s>' {} a{}b {}{}`, "<V><aVb><VV>"},
		{`printf '<%s>' "{}" "a {} $X" '{}' 'a {} $X'`, "<V><a V x><V><a V $X>"},
		{`printf '<%s>' $'\x4{}\t' $"{}"`, "<\x04V\t><V>"},
		{`printf '<%s>' "$(printf %s. {} "{}" '{}')"`, "<V.V.V.>"},
		{`printf '<%s>' "$X{}" .$X{} "\{}" \{} '\{}' $'\{}'`, `<xV><.xV><\V><V><\V><\V>`},
		{`v={}; export w={}; a=({} 1); printf '<%s>' "$v" "$w" "${a[0]}"`, "<V><V><V>"},
		{`printf '<%s>' {x,.{}}`, "<x><.V>"},
		{`printf '<%s>' {}>&1`, "<V>"},
		{`for v in {}; do case $v in {}) printf '<%s>' "$v";; esac; done`, "<V>"},
		{`[[ {} == {} && x{} =~ ^x{}$ ]] && printf same`, "same"},
		{`cat <(printf %s {}) - <<< {}`, "VV\n"},
		{"printf ok # {}\n", "ok"},
		{"cat <<EOF\n{}\n$X{} \"{}\" '{}' \\{}\n$(printf %s. {} '{}' \"{}\")\nEOF\n", "V\nxV \"V\" 'V' \\V\nV.V.V.\n"},
		{"cat <<'EOF'; cat <<\\END\n{}\n$X{}\nEOF\n{}\nEND\n", "V\n$XV\nV\n"},
		{"printf %s \"$(cat <<EOF\n{}\n.\nEOF\n)\"", "V\n."},
	}
	var text, want strings.Builder
	for _, script := range scripts {
		text.WriteString(script.text + "\necho\n")
		want.WriteString(script.want + "\n")
	}
	compiled, err := Compile(&task.Step{Source: task.Lines, Shell: text.String()})
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		value := hostileValue.Draw(t, "value")
		command, err := compiled.Expand(task.Item{Values: []string{value}})
		if err != nil {
			t.Fatal(err)
		}
		got := runBash(dir, rapid.SampledFrom([]string{"C", "C.UTF-8"}).Draw(t, "locale"), command.Shell)
		if want := strings.ReplaceAll(want.String(), "V", value); got != want {
			t.Fatalf("\n got %q\nwant %q", got, want)
		}
	})
}

func TestPrintedCommandCanBePasted(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		value := hostileValue.Draw(t, "value")
		command := Command{Argv: []string{"bash", "-c", `printf '<%s>' "$A" "$0"`, value},
			Env: []string{"A=" + value}, Cwd: "."}
		if got := runBash(dir, "C", command.String()); got != "<"+value+"><"+value+">" {
			t.Fatalf("%s printed %q", command, got)
		}
	})
}

func TestPlacesWithNoSafeQuoting(t *testing.T) {
	for _, test := range []struct{ text, plain, want, where string }{
		{"echo $(( {} * 2 ))", "-21", "-42", "arithmetic"},
		{"(( {} > 1 )) && echo big", "2", "big", "arithmetic"},
		{"echo $(( $(wc -l < {}) + 1 ))", "/dev/null", "1", "arithmetic"},
		{"[[ {} -eq 2 ]] && echo two", "2", "two", "a name or a number"},
		{"a[{}]=x; echo ${!a[@]}", "2", "2", "a name or a number"},
		{"declare -i n={}; echo $n", "2", "2", "a name or a number"},
		{"v{}=x; echo $v2", "2", "x", "a name or a number"},
		{"echo `echo '{}'`", "d/f.txt", "d/f.txt", "backquotes"},
		{`echo "${UNSET:-{}}"`, "d/f.txt", "d/f.txt", "${...}"},
		{"echo ${X/x/{}}", "y", "y", "${...}"},
		{"echo out >&{}", "2", "out", "the target of >&"},
	} {
		step := task.Step{Source: task.Lines, Shell: test.text}
		command, err := expand(step, test.plain)
		if got := runBash(t.TempDir(), "C", command.Shell); err != nil || got != test.want+"\n" {
			t.Errorf("%s printed %q, %v", test.text, got, err)
		}
		_, err = expand(step, "a[$(echo ran)]")
		if err == nil || !strings.Contains(err.Error(), "{} stands in "+test.where) {
			t.Errorf("%s gave %v for a value that would run", test.text, err)
		}
		if compiled, _ := Compile(&step); !compiled.CanFail() {
			t.Errorf("%s claims that it cannot fail", test.text)
		}
	}
}

func TestIndentedDocument(t *testing.T) {
	step := task.Step{Source: task.Lines, Shell: "cat <<-EOF\n\t{}\n\tEOF\necho end"}
	command, err := expand(step, "EOF")
	if got := runBash(t.TempDir(), "C", command.Shell); err != nil || got != "EOF\nend\n" {
		t.Errorf("it printed %q, %v", got, err)
	}
	for _, value := range []string{"\ta", "EOF" + delimiterSuffix} {
		if _, err := expand(step, value); err == nil {
			t.Errorf("%q was accepted, though it would not arrive", value)
		}
	}
}

func TestPlainValuesStayReadable(t *testing.T) {
	command, err := expand(task.Step{Source: task.Lines, Shell: "gzip {} > {/.}.gz; echo {1..{index}}"}, "d/a.txt")
	if want := "gzip d/a.txt > a.gz; echo {1..7}"; err != nil || command.Shell != want {
		t.Errorf("got %q, %v; want %q", command.Shell, err, want)
	}
}
