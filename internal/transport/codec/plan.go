package codec

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"
)

// CBOR's major types, in place, and the simple values (RFC 8949, section 3).
const (
	majorUnsigned byte = iota << 5
	majorNegative
	majorBytes
	majorText
	majorArray
	majorMap

	no, yes, null, undefined byte = 0xf4, 0xf5, 0xf6, 0xf7
)

type shape uint8

const (
	foreign shape = iota // left to the library
	boolean
	unsigned
	signed
	text
	binaryString
	pointer
	list
	table  // a map with unsigned keys
	record // a struct as a map
	tuple  // a struct as an array
)

// plan says where the parts of a type lie in memory, and how each is written.
type plan struct {
	shape   shape
	size    uintptr
	of      reflect.Type
	element *plan
	fields  []field // in the order in which they are written
}

type field struct {
	*plan
	offset uintptr
	key    []byte // encoded
	// omitEmpty and omitZero are the tag's options.
	omitEmpty, omitZero bool
	// word is the offset of a machine word that is 0 exactly when the field is to be omitted. It is noWord if the field
	// has no such word.
	word uintptr
}

const noWord = ^uintptr(0)

var plans sync.Map

func planFor(t reflect.Type) *plan {
	known, found := plans.Load(t)
	if !found {
		known, _ = plans.LoadOrStore(t, makePlan(t, nil))
	}
	return known.(*plan)
}

// makePlan makes the plan of a type. Within lists the types that contain it.
func makePlan(t reflect.Type, within []reflect.Type) *plan {
	p := &plan{of: t, size: t.Size()}
	// Only the library bounds the depth of a type that holds itself.
	if slices.Contains(within, t) || codesItself(t) {
		return p
	}
	within = append(within, t)
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		p.shape = boolean
	case isUnsigned(kind):
		p.shape = unsigned
	case kind >= reflect.Int && kind <= reflect.Int64:
		p.shape = signed
	case kind == reflect.String:
		p.shape = text
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		p.shape = binaryString
	case kind == reflect.Slice:
		p.shape, p.element = list, makePlan(t.Elem(), within)
	case kind == reflect.Pointer:
		p.shape, p.element = pointer, makePlan(t.Elem(), within)
	case kind == reflect.Map && isUnsigned(t.Key().Kind()):
		p.shape, p.element = table, makePlan(t.Elem(), within)
	case kind == reflect.Struct:
		p.planStruct(within)
	}
	return p
}

func isUnsigned(kind reflect.Kind) bool { return kind >= reflect.Uint && kind <= reflect.Uint64 }

// codesItself reports whether a type has its own methods for encoding. It tests interfaces, because looking methods up
// by name would make the linker keep every method in the binary.
func codesItself(t reflect.Type) bool {
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[interface{ MarshalCBOR() ([]byte, error) }](),
		reflect.TypeFor[interface{ UnmarshalCBOR([]byte) error }](),
		reflect.TypeFor[interface{ MarshalBinary() ([]byte, error) }](),
		reflect.TypeFor[interface{ IsZero() bool }](),
	}, reflect.PointerTo(t).Implements)
}

func (p *plan) planStruct(within []reflect.Type) {
	if !p.addFields(p.of, 0, within) {
		return
	}
	marker, found := p.of.FieldByName("_")
	if found && len(marker.Index) == 1 && strings.Contains(marker.Tag.Get("cbor"), ",toarray") {
		p.shape = tuple
		return
	}
	slices.SortFunc(p.fields, func(a, b field) int { return bytes.Compare(a.key, b.key) })
	p.shape = record
}

// addFields reports whether a plan can hold them all.
func (p *plan) addFields(t reflect.Type, offset uintptr, within []reflect.Type) bool {
	for declared := range t.Fields() {
		tag := cmp.Or(declared.Tag.Get("cbor"), declared.Tag.Get("json"))
		if tag == "-" || (!declared.IsExported() && !declared.Anonymous) {
			continue
		}
		options := strings.Split(tag, ",")
		name, options := options[0], options[1:]
		if declared.Anonymous {
			if tag != "" || declared.Type.Kind() != reflect.Struct ||
				!p.addFields(declared.Type, offset+declared.Offset, within) {
				return false
			}
			continue
		}
		f := field{
			plan: makePlan(declared.Type, within), offset: offset + declared.Offset,
			key:       appendText(nil, cmp.Or(name, declared.Name)),
			omitEmpty: slices.Contains(options, "omitempty"), omitZero: slices.Contains(options, "omitzero"),
		}
		if slices.Contains(options, "keyasint") {
			f.key = appendSigned(nil, must(strconv.ParseInt(name, 10, 64)))
		}
		kind := declared.Type.Kind()
		plainlyEmpty := kind != reflect.Struct && (f.shape != foreign || kind == reflect.Map || kind == reflect.Float64)
		hidden := slices.ContainsFunc(p.fields, func(other field) bool { return bytes.Equal(other.key, f.key) })
		if hidden || (f.omitEmpty && !plainlyEmpty) || (f.omitZero && (f.shape == foreign || f.shape == pointer)) {
			return false
		}
		f.word = noWord
		switch {
		case !f.omitEmpty:
		case f.shape == text || f.shape == binaryString || f.shape == list:
			f.word = f.offset + unsafe.Sizeof(noWord) // its length
		case f.shape == pointer || ((f.shape == signed || f.shape == unsigned) && f.size == unsafe.Sizeof(noWord)):
			f.word = f.offset
		}
		p.fields = append(p.fields, f)
	}
	return true
}
