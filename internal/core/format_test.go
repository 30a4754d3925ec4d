package core

import (
	"cmp"
	"reflect"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// A field that took its key from its name would lose its content when it was renamed.
func TestEveryKeptFieldNamesItsKey(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var walk func(reflect.Type)
	walk = func(kind reflect.Type) {
		if seen[kind] {
			return
		}
		seen[kind] = true
		switch kind.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array:
			walk(kind.Elem())
		case reflect.Map:
			walk(kind.Key())
			walk(kind.Elem())
		case reflect.Struct:
			marker, _ := kind.FieldByName("_")
			byPosition := strings.Contains(marker.Tag.Get("cbor"), "toarray")
			for field := range kind.Fields() {
				key, _, _ := strings.Cut(cmp.Or(field.Tag.Get("cbor"), field.Tag.Get("json")), ",")
				if key == "-" || (!field.IsExported() && !field.Anonymous) {
					continue
				}
				if key == "" && !byPosition && !field.Anonymous {
					t.Errorf("%s.%s has no key in its tag", kind, field.Name)
				}
				walk(field.Type)
			}
		}
	}
	for _, kept := range []any{Kept{}, Record{}, Past{}, protocol.Hello{}} {
		walk(reflect.TypeOf(kept))
	}
}

func TestAnUnknownKeyIsRefused(t *testing.T) {
	if err := New(nil).Restore(codec.Encode(map[string]int{"Epoch": 1, "Renamed": 2})); err == nil {
		t.Error("a snapshot with an unknown key was restored")
	}
	if err := New(nil).Replay(codec.Encode([]map[int]int{{999: 1}})); err == nil {
		t.Error("a record of an unknown kind was replayed")
	}
}
