package yamlfile

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var (
	plainText = regexp.MustCompile(`^[\w./][\w./=@+ -]*(:[\w./=@+-]+)*$`)
	// otherType matches the plain texts that some YAML parser would not give back as written.
	otherType = regexp.MustCompile(`^((?i)null|0\w+|[\d:]*:[\d:]*|\.\.\..*|.* )$`)
)

// Format writes a mapping as YAML from which [File.Parse] gives the same keys and texts.
// An encoder would choose types for the scalars, which have none here.
func (n *Node) Format() string {
	var out strings.Builder
	n.writeEntries(&out, "")
	return out.String()
}

func (n *Node) writeEntries(out *strings.Builder, indent string) {
	for _, entry := range n.Entries {
		out.WriteString(indent + quote(entry.Key) + ":")
		switch value := entry.Value; {
		case len(value.Entries) > 0:
			out.WriteString("\n")
			value.writeEntries(out, indent+"  ")
		case fitsBlock(value.Text):
			header := " |-\n"
			if strings.HasSuffix(value.Text, "\n") {
				header = " |\n"
			}
			out.WriteString(header)
			for line := range strings.Lines(value.Text) {
				out.WriteString(strings.TrimRight(indent+"  "+strings.TrimSuffix(line, "\n"), " ") + "\n")
			}
		default:
			out.WriteString(" " + value.flow() + "\n")
		}
	}
}

func (n *Node) flow() string {
	var parts []string
	switch n.Kind {
	case Scalar:
		return quote(n.Text)
	case List:
		for _, element := range n.Elements {
			parts = append(parts, element.flow())
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case Mapping:
		for _, entry := range n.Entries {
			parts = append(parts, quote(entry.Key)+": "+entry.Value.flow())
		}
		return "{" + strings.Join(parts, ", ") + "}"
	default:
		return "null"
	}
}

// fitsBlock reports whether text has several lines, and no space that a literal block would lose.
func fitsBlock(text string) bool {
	text = strings.TrimSuffix(text, "\n")
	return strings.Contains(text, "\n") && text == strings.TrimSpace(text) && !strings.Contains(text, " \n") &&
		!strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
}

func quote(text string) string {
	if plainText.MatchString(text) && !otherType.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}
