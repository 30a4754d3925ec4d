package items

import (
	"encoding/csv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/task"
)

func readRows(text string, wanted ...string) (*List, error) {
	file, err := Open(Stdin, "", strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return ReadRows(file, wanted)
}

func TestLines(t *testing.T) {
	for _, test := range []struct {
		text   string
		values []string
		lines  []int
	}{
		{"", nil, nil},
		{"a\n\n \t\n b c \n#d", []string{"a", " b c ", "#d"}, []int{1, 4, 5}},
		{"\ufeffa\r\n\r\nb\r\n", []string{"a", "b"}, []int{1, 3}},
		{"a\rb\r", []string{"a", "b"}, []int{1, 2}},
		{"\xff\xfe\xe9\x00\r\x00\n\x00b\x00", []string{"é", "b"}, []int{1, 2}},
		{"caf\xe9.txt\n", []string{"caf\xe9.txt"}, []int{1}},
	} {
		file, err := Open(Stdin, "", strings.NewReader(test.text))
		if err != nil {
			t.Fatal(err)
		}
		list, err := ReadLines(file)
		if err != nil || !slices.Equal(list.Values, test.values) || !slices.Equal(list.Lines, test.lines) {
			t.Errorf("%q gave %+v, %v", test.text, list, err)
		}
	}
}

func TestOpenStartsFromTheDirectory(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "list"), []byte("a"), 0o600); err != nil {
		t.Fatal(err)
	}
	if file, err := Open("list", dir, nil); err != nil || file != (File{"list", "a", filepath.Join(dir, "list")}) {
		t.Errorf("got %+v, %v", file, err)
	}
	if _, err := Open("gone", dir, nil); err == nil || err.Error() != "cannot read gone: no such file or directory" {
		t.Errorf("got %v", err)
	}
}

func TestSavedFormsGiveTheSameRows(t *testing.T) {
	for name, text := range map[string]string{
		"clean":             "name,t\n\"a, b\",1\nc,2\n",
		"Windows":           "\ufeffname,t\r\n\"a, b\",1\r\nc,2",
		"old Mac":           "name,t\r\"a, b\",1\rc,2\r",
		"semicolons":        "name;t\na, b;1\nc;2\n",
		"tabs":              "name\tt\na, b\t1\nc\t2\n",
		"sep line":          "sep=|\nname|t\na, b|1\nc|2\n",
		"empty rows":        "\n;;\nname;t\n;\na, b;1\n \n;;;\nc;2\n;\n",
		"empty columns":     ";name;t;;\n;a, b;1;;\n;c;2\n",
		"trailing commas":   "name,t\n\"a, b\",1,\nc,2,,\n",
		"padded header":     " name , t \n\"a, b\",1\nc,2\n",
		"space after comma": "t0, name, t\n0, \"a, b\", 1\n0, c, 2\n",
		"title":             "Runs\nname,t\n\"a, b\",1\nc,2\n",
		"padded title":      "Runs, of March;\nBy Ann;\n;\nname;t\na, b;1\nc;2\n",
		"title is a name":   "name\n\nname,t\n\"a, b\",1\nc,2\n",
	} {
		columns, values := []string{"name", "t"}, []string{"a, b", "1", "c", "2"}
		if name == "space after comma" {
			columns, values = []string{"t0", "name", "t"}, []string{"0", "a, b", "1", "0", "c", "2"}
		}
		for _, wanted := range [][]string{nil, {"name"}, {"NAME", "t"}, {"misspelt"}} {
			list, err := readRows(text, wanted...)
			if err != nil || !slices.Equal(list.Columns, columns) || !slices.Equal(list.Values, values) {
				t.Errorf("%s, wanting %q: got %+v, %v", name, wanted, list, err)
			}
		}
	}
}

func TestRows(t *testing.T) {
	for _, test := range []struct {
		name, text, wanted string
		columns, values    string // joined by |
	}{
		{"empty", "", "a", "", ""},
		{"only delimiters", ";;\n", "a", "", ""},
		{"only a header", "a,b\n", "a", "a|b", ""},
		{"one column under a title", "Runs\nname\nx\nname\n", "name", "name", "x|name"},
		{"one column with semicolons", "cmd\na;b\nc;d\n", "cmd", "cmd", "a;b|c;d"},
		{"notes as wide as the table", "Made,today\na,b\n1,2\n", "b", "a|b", "1|2"},
		{"commas in names", "a, x;b\n1,5;2\n", "b", "a, x|b", "1,5|2"},
		{"index of a data frame", ",a\n0,x\n", "", "|a", "0|x"},
		{"spaces in values", "a,b\n x , y \n", "a", "a|b", " x | y "},
		{"inch marks", "a,b\n5\" disk,say \"hi\"\n", "a", "a|b", `5" disk|say "hi"`},
		{"line breaks", "\"flow\r\nrate\",b\r\n\"x\r\ny\",\r\n", "flow rate", "flow rate|b", "x\ny|"},
	} {
		list, err := readRows(test.text, strings.FieldsFunc(test.wanted, func(r rune) bool { return r == '|' })...)
		joined := func(cells []string) string { return strings.Join(cells, "|") }
		if err != nil || joined(list.Columns) != test.columns || joined(list.Values) != test.values {
			t.Errorf("%s: got %+v, %v", test.name, list, err)
		}
	}
}

func TestBadRows(t *testing.T) {
	for _, test := range []struct{ text, wanted, want string }{
		{"a,b\n\"1\n\",2\n\n3\n", "a", "stdin:5: this row has 1 value, but the header on line 1 has 2 columns"},
		{"sep=;\na;b\n1;2;3\n", "a", "stdin:3: this row has 3 values"},
		{"a,b,\n1,5,2,\n", "a", "stdin:2: this row has 4 values"},
		{"a\n0,5\n1,5\n", "a", "stdin:2: this row has 2 values"},
		{"a,b\nx,y,z\n", "", "stdin:2: this row has 3 values"},
		{"a,b, a\n1,2,3\n", "a", `stdin:1: columns 1 and 3 are both named "a"`},
		{"a,b\n1,\"x\n2,y\n", "a", "stdin:2: a value starts with a quote"},
		{"a,b;c\n1,2;3\n", "", "stdin:1: the columns could be separated by ',' or by ';'"},
		{"a\nPK\x03\x04\x00", "a", "stdin:2: a NUL byte"},
		{"a\n" + strings.Repeat("x", task.MaxCommandBytes+1), "a", "stdin:2: a value of 128K is over"},
	} {
		_, err := readRows(test.text, strings.Fields(test.wanted)...)
		if err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%.40q: got %v, want %s", test.text, err, test.want)
		}
	}
}

func TestWindows1252GivesTheSameRows(t *testing.T) {
	list, err := readRows("Site;Temp (\xb0C)\r\nZ\xfcrich \x96 \x80;20\r\n", "Temp (°C)")
	want := []string{"Site", "Temp (°C)", "Zürich – €", "20"}
	if err != nil || !slices.Equal(slices.Concat(list.Columns, list.Values), want) {
		t.Errorf("got %+v, %v", list, err)
	}
}

func TestUnitsAndTotals(t *testing.T) {
	for text, want := range map[string]string{ // rows are separated by |
		"name,T,p|,K,bar|a,300,1|b,310,2":            ":2: this row (,K,bar) looks like units",
		"T,q|[K],(l/s)|300,1":                        ":2: this row ([K],(l/s)) looks like units",
		"name;T|Units;°C|a;20,5|b;bad|c;21":          ":2: this row (Units,°C) looks like units",
		"name,length|-,furlongs|a,1|b,2":             ":2: this row (-,furlongs) looks like units",
		"name,dose|text,cells/ml|a,1e5|b,2e5":        ":2: this row (text,cells/ml) looks like units",
		"name,n|a,1|b,2||Total,3":                    ":5: this row (Total,3) looks like totals",
		"name;n|a;1,5|b;bad|c;2|Summe:;3,5":          ":5: this row (Summe:,3,5) looks like totals",
		"seed,n|1,10|2,20|TOTAL,":                    ":4: this row (TOTAL,) looks like totals",
		"name,n,m|a,1,5|b,2,6|,3,11":                 ":4: this row (,3,11) looks like totals",
		"name,n|a,1|b,3|Mean,2|SD,1.41":              ":4: this row (Mean,2) looks like totals",
		"name,n|a,1|b,2|all,=SUM(B2:B3)":             ":4: this row (all,=SUM(B2:B3)) looks like totals",
		"name,n,m|,-,-|a,1,2":                        ":2: this row (,-,-) looks like units",
		"name,n|a,1|b,2|Source: lab book,":           ":4: this row (Source: lab book,) looks like a note",
		"name,n|a,1|name,n|b,2":                      ":3: this row (name,n) looks like a second header",
		"name,n|site a,1|site b,":                    "",
		"```|n|1|```":                                ":4: this row (```) looks like a Markdown fence",
		"n|1|2|3":                                    "",
		"name,n|a,1|b,2|c,3":                         "",
		"name,n|a,bad|b,2|c,3":                       "",
		"name,dose,time|control,NA,none|a,1,2|b,2,2": "",
		"name,n|a,1|total,1|b,2|c,3":                 "",
		"fraction,n|nuclear,4|cytosol,4|total,4":     "",
		"method,seed|max,1|mean,1|min,1|median,1":    "",
		"method,seed|max,1|min,1|mean,1":             "",
		"name,op|a,max|b,min|c,sum":                  "",
		"element,unit|K,m|Na,s":                      "",
		"element,Z|K,19|Na,11":                       "",
		"chromosome|X|1|2":                           "",
		"name,n,note|a,1,x|b,2,y|c,3,":               "",
	} {
		list, err := readRows(strings.ReplaceAll(text, "|", "\n"))
		if err == nil {
			err = list.CheckData()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestWrittenTablesReadBack(t *testing.T) {
	pieces := []string{"x", "1", " ", ",", ";", "\t", `"`, "\n", "é", "#"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		rows := [][]string{[]string{"id", "a", "b", "c"}[:2+random.IntN(3)]}
		for range random.IntN(2 * sampleRows) {
			row := make([]string, len(rows[0]))
			row[0] = "r"
			for range random.IntN(8) {
				row[random.IntN(len(row))] += pieces[random.IntN(len(pieces))]
			}
			rows = append(rows, row)
		}
		var text strings.Builder
		writer := csv.NewWriter(&text)
		writer.Comma, writer.UseCRLF = rune(",;\t"[random.IntN(3)]), random.IntN(2) == 0
		if err := writer.WriteAll(rows); err != nil {
			t.Fatal(err)
		}
		list, err := readRows(text.String(), []string{"a"}[:random.IntN(2)]...)
		values := slices.Concat(rows[1:]...)
		if err != nil || !slices.Equal(list.Columns, rows[0]) || !slices.Equal(list.Values, values) {
			t.Fatalf("seed %d: %q gave %+v, %v", seed, text.String(), list, err)
		}
	}
}
