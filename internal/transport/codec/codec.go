// Package codec is the one CBOR dialect of sortie's frames, journal and output segments.
//
// The CBOR library defines the format, but its reflection is slow: with the library alone, a busy server handles about
// a third fewer tasks for each second of CPU. So the common types are encoded and decoded by a [plan], which gives the
// same bytes and values. The library handles all other types, and all damaged input.
package codec

import (
	"bytes"
	"math"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// maxSpare is the largest buffer that is kept for reuse.
const maxSpare = 1 << 20

var (
	// Sorted keys make equal states encode to equal bytes.
	encoding = must(cbor.EncOptions{Sort: cbor.SortBytewiseLexical, Time: cbor.TimeRFC3339Nano}.EncMode())

	decoding, strictDecoding = decodeMode(cbor.ExtraDecErrorNone), decodeMode(cbor.ExtraDecErrorUnknownField)

	spares = sync.Pool{New: func() any { return new([]byte) }}
)

// decodeMode has no limits, as sizes are bounded by the frame that holds them. File names need not be UTF-8.
func decodeMode(extra cbor.ExtraDecErrorCond) cbor.DecMode {
	return must(cbor.DecOptions{
		MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32, UTF8: cbor.UTF8DecodeInvalid,
		ExtraReturnErrors: extra,
	}.DecMode())
}

// Encode panics on a value that CBOR cannot hold, as only a programming error can pass one.
func Encode(value any) []byte {
	spare := spares.Get().(*[]byte)
	defer spares.Put(spare)
	data := Append((*spare)[:0], value)
	if cap(data) > maxSpare {
		return data
	}
	*spare = data
	return bytes.Clone(data)
}

// Append is [Encode] into the caller's buffer. A pointer spares it a copy of the value.
func Append(to []byte, value any) []byte {
	v := reflect.ValueOf(value)
	switch {
	case value == nil || (v.Kind() == reflect.Pointer && v.IsNil()):
		return append(to, null)
	case v.Kind() != reflect.Pointer:
		copied := reflect.New(v.Type())
		copied.Elem().Set(v)
		v = copied
	}
	return planFor(v.Type().Elem()).encode(to, v.UnsafePointer())
}

// Decode fills an empty value from data, and keeps no reference to data. It passes over keys that
// it does not know, which a message from another release may have.
func Decode(data []byte, value any) error { return decode(decoding, data, value) }

// DecodeStrictly is [Decode] for what is kept on the disk. An unknown key there is state that would be lost, so it is
// an error.
func DecodeStrictly(data []byte, value any) error { return decode(strictDecoding, data, value) }

func decode(mode cbor.DecMode, data []byte, value any) error {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer && !v.IsNil() {
		if r := (reader{data}); r.decode(planFor(v.Type().Elem()), v.UnsafePointer()) && len(r.rest) == 0 {
			return nil
		}
	}
	// It is damaged, or has keys of another release. The library says what is wrong, if anything is.
	return mode.Unmarshal(data, value)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
