package globus

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
)

// section is a mapping of the config. Each key that the translator asks for is recorded as a known key.
type section struct {
	yamlfile.Entry
	t     *translator
	kind  string // its type
	known []string
}

func (t *translator) section(source yamlfile.Entry) *section {
	if source.Value.Kind == yamlfile.Scalar || source.Value.Kind == yamlfile.List {
		t.Refuse(source.Line, "%s takes keys here, each on an indented line below it", source.Key)
	}
	s := &section{Entry: source, t: t}
	t.sections = append(t.sections, s)
	return s
}

// take returns a key's entry, and whether the key has a value. A null or empty value asks for the default.
// Without a value, the entry has the section's line, so that messages about the default point there.
func (s *section) take(key string) (yamlfile.Entry, bool) {
	s.known = append(s.known, key)
	entry, found := s.Value.Find(key)
	if !found || entry.Value.Kind == yamlfile.Null || entry.Value.Kind == yamlfile.Scalar && entry.Value.Text == "" {
		return yamlfile.Entry{Key: key, Line: s.Line, Value: &yamlfile.Node{}}, false
	}
	return entry, true
}

func (s *section) child(key string) *section {
	entry, _ := s.take(key)
	return s.t.section(entry)
}

// text gives a key's text, or else its default.
func (s *section) text(key, otherwise string) (yamlfile.Entry, string) {
	entry, found := s.take(key)
	if !found {
		return entry, otherwise
	}
	text, _ := s.t.Text(entry, entry.Value)
	return entry, text
}

// readKind reads the section's type, and reports whether it is one of the kinds.
func (s *section) readKind(otherwise string, kinds ...string) bool {
	entry, kind := s.text("type", otherwise)
	s.kind = kind
	switch {
	case slices.Contains(kinds, s.kind):
		return true
	case s.kind == "":
		s.t.Refuse(entry.Line, "%s has no type; add one of %s", s.Key, strings.Join(kinds, ", "))
	default:
		advice := yamlfile.Suggest(s.kind, kinds, "use one of "+strings.Join(kinds, ", "))
		s.t.Refuse(entry.Line, "%s is not a type of %s%s", s.kind, s.Key, advice)
	}
	s.acceptAll()
	return false
}

// acceptAll marks all of a section's keys as known, so that a wrong type does not make each key a fault too.
func (s *section) acceptAll() {
	for _, entry := range s.Value.Entries {
		s.known = append(s.known, entry.Key)
	}
}

// copy hands a key's value to the pool as it is, for the native reader to check.
func (s *section) copy(key, native string) {
	if entry, found := s.take(key); found {
		put(s.t.pool, native, entry, entry.Value)
	}
}

// convert hands the pool a key's text, or its default, in the native spelling.
func (s *section) convert(key, native, otherwise string, spell func(string) string) {
	if entry, text := s.text(key, otherwise); text != "" {
		s.t.set(native, entry, spell(text))
	}
}

func (s *section) ignore(why string, keys ...string) {
	for _, key := range keys {
		if entry, found := s.take(key); found {
			s.t.Note(entry.Line, "%s has no effect: %s", key, why)
		}
	}
}

func (t *translator) refuseUnknownKeys() {
	for _, s := range t.sections {
		for _, entry := range s.Value.Entries {
			if slices.Contains(s.known, entry.Key) || entry.Value.Anchored {
				continue
			}
			knowsKey := func(other *section) bool { return slices.Contains(other.known, entry.Key) }
			home := slices.IndexFunc(t.sections, knowsKey)
			advice := yamlfile.Suggest(entry.Key, s.known, "remove it")
			if home == 0 {
				advice = "; move it to the top level"
			} else if home > 0 {
				advice = "; move it under " + t.sections[home].Key
			}
			t.Refuse(entry.Line, "%s is not a key of %s%s", entry.Key, cmp.Or(s.kind, s.Key), advice)
		}
	}
}

// set gives the pool a text that came from origin.
func (t *translator) set(native string, origin yamlfile.Entry, text string) {
	put(t.pool, native, origin, scalar(text))
}

// put adds a key to a mapping, or replaces it.
func put(into *yamlfile.Node, key string, origin yamlfile.Entry, value *yamlfile.Node) {
	entry := yamlfile.Entry{Key: key, Line: origin.Line, Origin: origin.Key, Value: value}
	if at := slices.IndexFunc(into.Entries, func(old yamlfile.Entry) bool { return old.Key == key }); at >= 0 {
		into.Entries[at] = entry
	} else {
		into.Entries = append(into.Entries, entry)
	}
}

func scalar(text string) *yamlfile.Node { return &yamlfile.Node{Kind: yamlfile.Scalar, Text: text} }

func mapping(entries ...yamlfile.Entry) *yamlfile.Node {
	return &yamlfile.Node{Kind: yamlfile.Mapping, Entries: entries}
}

func list(texts ...string) *yamlfile.Node {
	node := &yamlfile.Node{Kind: yamlfile.List}
	for _, text := range texts {
		node.Elements = append(node.Elements, scalar(text))
	}
	return node
}
