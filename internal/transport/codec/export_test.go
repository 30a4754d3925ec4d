package codec

import "reflect"

// The library's own ways, which the plans must agree with.
var LibraryEncode, LibraryDecode = encoding.Marshal, decoding.Unmarshal

// DecodeByPlan reports whether the plan took all the data, with no second try by the library.
func DecodeByPlan(data []byte, value any) bool {
	v, r := reflect.ValueOf(value), reader{data}
	p := planFor(v.Type().Elem())
	return p.shape != foreign && r.decode(p, v.UnsafePointer()) && len(r.rest) == 0
}
