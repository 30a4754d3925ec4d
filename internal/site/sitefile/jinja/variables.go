package jinja

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// variables gives each value of --set the type that it has as JSON, or else takes it as text.
// A name with dots, such as user_runtime.python.version, is a member of an object.
func variables(set map[string]string) map[string]any {
	all := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		var value any = set[name]
		if json.Valid([]byte(set[name])) {
			decoder := json.NewDecoder(strings.NewReader(set[name]))
			decoder.UseNumber()
			_ = decoder.Decode(&value) // it is valid
		}
		object, path := all, strings.Split(name, ".")
		for _, member := range path[:len(path)-1] {
			inner, ok := object[member].(map[string]any)
			if !ok {
				inner = map[string]any{}
				object[member] = inner
			}
			object = inner
		}
		object[path[len(path)-1]] = supplied(value)
	}
	if all["_GC"] == nil { // Globus Compute offers user_runtime and the like under both names
		all["_GC"] = maps.Clone(all)
	}
	return all
}

// supplied quotes every text as Globus Compute does, so that a value cannot add keys to the YAML.
// Templates rely on it, as in {% if kind == '"mpi"' %}.
func supplied(value any) any {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return quoteJSON(value)
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return int(whole)
		}
		if real, _ := value.Float64(); quoteJSON(real) == value.String() {
			return real
		}
		return value.String() // as a number, 3.10 would lose its spelling
	case []any:
		for i := range value {
			value[i] = supplied(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = supplied(value[key])
		}
	}
	return value
}

func quoteJSON(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only an infinite number fails, and gives no text
	return strings.TrimSuffix(out.String(), "\n")
}
