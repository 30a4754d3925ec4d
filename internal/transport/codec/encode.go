package codec

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"unsafe"
)

func appendHead(to []byte, major byte, n uint64) []byte {
	switch {
	case n < 24:
		return append(to, major|byte(n))
	case n <= math.MaxUint8:
		return append(to, major|24, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(to, major|25), uint16(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(to, major|26), uint32(n))
	default:
		return binary.BigEndian.AppendUint64(append(to, major|27), n)
	}
}

func appendSigned(to []byte, n int64) []byte {
	if n < 0 {
		return appendHead(to, majorNegative, uint64(^n))
	}
	return appendHead(to, majorUnsigned, uint64(n))
}

func appendText(to []byte, s string) []byte {
	return append(appendHead(to, majorText, uint64(len(s))), s...)
}

// load reads an integer of so many bytes, without its sign.
func load(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(at)
	case 4:
		return uint64(*(*uint32)(at))
	case 2:
		return uint64(*(*uint16)(at))
	default:
		return uint64(*(*uint8)(at))
	}
}

// sliceAt views any slice as one of bytes, for its start and its count of elements alone.
func sliceAt(at unsafe.Pointer) []byte { return *(*[]byte)(at) }

func (p *plan) valueAt(at unsafe.Pointer) reflect.Value { return reflect.NewAt(p.of, at).Elem() }

func (p *plan) encode(to []byte, at unsafe.Pointer) []byte {
	switch p.shape {
	case boolean:
		if *(*bool)(at) {
			return append(to, yes)
		}
		return append(to, no)
	case unsigned:
		return appendHead(to, majorUnsigned, load(at, p.size))
	case signed:
		unused := 64 - 8*p.size
		return appendSigned(to, int64(load(at, p.size)<<unused)>>unused)
	case text:
		return appendText(to, *(*string)(at))
	case binaryString, list:
		return p.encodeSlice(to, sliceAt(at))
	case pointer:
		if target := *(*unsafe.Pointer)(at); target != nil {
			return p.element.encode(to, target)
		}
		return append(to, null)
	case table:
		return p.encodeTable(to, p.valueAt(at))
	case record:
		return p.encodeRecord(to, at)
	case tuple:
		to = appendHead(to, majorArray, uint64(len(p.fields)))
		for i := range p.fields {
			to = p.fields[i].encode(to, unsafe.Add(at, p.fields[i].offset))
		}
		return to
	default:
		return append(to, must(encoding.Marshal(reflect.NewAt(p.of, at).Interface()))...)
	}
}

func (p *plan) encodeSlice(to, slice []byte) []byte {
	switch {
	case slice == nil:
		return append(to, null)
	case p.shape == binaryString:
		return append(appendHead(to, majorBytes, uint64(len(slice))), slice...)
	}
	to = appendHead(to, majorArray, uint64(len(slice)))
	first := unsafe.Pointer(unsafe.SliceData(slice))
	if size := p.element.size; p.element.shape == unsigned { // a snapshot has millions
		for i := range uintptr(len(slice)) {
			to = appendHead(grown(to), majorUnsigned, load(unsafe.Add(first, i*size), size))
		}
		return to
	}
	for i := range uintptr(len(slice)) {
		to = p.element.encode(grown(to), unsafe.Add(first, i*p.element.size))
	}
	return to
}

// grown doubles a buffer that is nearly full, as append would grow a long one by only a quarter each time.
func grown(buffer []byte) []byte {
	if cap(buffer)-len(buffer) < len(buffer)/32 {
		return slices.Grow(buffer, len(buffer))
	}
	return buffer
}

func (p *plan) encodeTable(to []byte, entries reflect.Value) []byte {
	if entries.IsNil() {
		return append(to, null)
	}
	type entry struct {
		key      uint64
		position int
	}
	count := entries.Len()
	order := make([]entry, 0, count)
	key := reflect.New(p.of.Key()).Elem()
	values := reflect.MakeSlice(reflect.SliceOf(p.of.Elem()), count, count)
	for each := entries.MapRange(); each.Next(); {
		key.SetIterKey(each)
		values.Index(len(order)).SetIterValue(each)
		order = append(order, entry{key.Uint(), len(order)})
	}
	slices.SortFunc(order, func(a, b entry) int { return cmp.Compare(a.key, b.key) })
	to = appendHead(to, majorMap, uint64(count))
	for _, e := range order {
		to = p.element.encode(appendHead(grown(to), majorUnsigned, e.key),
			unsafe.Add(values.UnsafePointer(), uintptr(e.position)*p.element.size))
	}
	return to
}

func (p *plan) encodeRecord(to []byte, at unsafe.Pointer) []byte {
	head, count := len(to), uint64(0)
	to = append(to, majorMap)
	for i := range p.fields {
		f := &p.fields[i]
		value := unsafe.Add(at, f.offset)
		if f.word != noWord {
			if *(*uintptr)(unsafe.Add(at, f.word)) == 0 {
				continue
			}
		} else if (f.omitEmpty && f.empty(value)) || (f.omitZero && f.zero(value)) {
			continue
		}
		count++
		if len(f.key) == 1 {
			to = append(to, f.key[0])
		} else {
			to = append(to, f.key...)
		}
		to = f.encode(to, value)
	}
	if count >= 24 {
		return slices.Replace(to, head, head+1, appendHead(nil, majorMap, count)...)
	}
	to[head] |= byte(count)
	return to
}

// empty reports whether omitempty leaves out a field that has no [field.word].
func (p *plan) empty(at unsafe.Pointer) bool {
	if p.shape == boolean || p.shape == unsigned || p.shape == signed {
		return load(at, p.size) == 0
	}
	if v := p.valueAt(at); v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return *(*float64)(at) == 0
}

func (p *plan) zero(at unsafe.Pointer) bool {
	// Padding and empty strings need not be zeros.
	return (p.size <= uintptr(len(zeros)) && bytes.Equal(unsafe.Slice((*byte)(at), p.size), zeros[:p.size])) ||
		p.valueAt(at).IsZero()
}

var zeros [128]byte
