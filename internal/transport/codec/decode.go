package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"unsafe"
)

// reader decodes what [plan.encode] writes. Its methods return false for any other input.
type reader struct{ rest []byte }

func (r *reader) head() (major byte, n uint64, ok bool) {
	if len(r.rest) == 0 {
		return 0, 0, false
	}
	major, extra, rest := r.rest[0]&0xe0, r.rest[0]&0x1f, r.rest[1:]
	switch {
	case extra < 24:
		n = uint64(extra)
	case extra == 24 && len(rest) >= 1:
		n, rest = uint64(rest[0]), rest[1:]
	case extra == 25 && len(rest) >= 2:
		n, rest = uint64(binary.BigEndian.Uint16(rest)), rest[2:]
	case extra == 26 && len(rest) >= 4:
		n, rest = uint64(binary.BigEndian.Uint32(rest)), rest[4:]
	case extra == 27 && len(rest) >= 8:
		n, rest = binary.BigEndian.Uint64(rest), rest[8:]
	default:
		return 0, 0, false
	}
	r.rest = rest
	return major, n, true
}

// length reads the head of a string, an array or a map, which cannot have more parts than bytes follow.
func (r *reader) length(want byte) (int, bool) {
	major, n, ok := r.head()
	return int(n), ok && major == want && n <= uint64(len(r.rest))
}

func (r *reader) content(major byte) (content []byte, ok bool) {
	n, ok := r.length(major)
	if ok {
		content, r.rest = r.rest[:n], r.rest[n:]
	}
	return content, ok
}

func (r *reader) skip(simple byte) bool {
	found := len(r.rest) > 0 && r.rest[0] == simple
	if found {
		r.rest = r.rest[1:]
	}
	return found
}

func store(at unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 8:
		*(*uint64)(at) = n
	case 4:
		*(*uint32)(at) = uint32(n)
	case 2:
		*(*uint16)(at) = uint16(n)
	default:
		*(*uint8)(at) = uint8(n)
	}
}

func (r *reader) decode(p *plan, at unsafe.Pointer) bool {
	switch p.shape {
	case boolean:
		*(*bool)(at) = r.skip(yes)
		return *(*bool)(at) || r.skip(no)
	case unsigned, signed:
		return r.decodeInteger(p, at)
	case text:
		content, ok := r.content(majorText)
		*(*string)(at) = string(content)
		return ok
	case record:
		return r.decodeRecord(p, at)
	case tuple:
		n, ok := r.length(majorArray)
		ok = ok && n == len(p.fields)
		for i := 0; ok && i < n; i++ {
			ok = r.decode(p.fields[i].plan, unsafe.Add(at, p.fields[i].offset))
		}
		return ok
	case foreign:
		if r.skip(undefined) { // the library would leave a pointer to this nil
			return false
		}
		var err error
		r.rest, err = decoding.UnmarshalFirst(r.rest, reflect.NewAt(p.of, at).Interface())
		return err == nil
	default:
		return r.decodeNillable(p, at)
	}
}

func (r *reader) decodeInteger(p *plan, at unsafe.Pointer) bool {
	major, n, ok := r.head()
	most := uint64(math.MaxUint64) >> (64 - 8*p.size)
	if p.shape == signed {
		most >>= 1
	}
	switch {
	case !ok || n > most:
		return false
	case major == majorNegative && p.shape == signed:
		n = ^n
	case major != majorUnsigned:
		return false
	}
	store(at, p.size, n)
	return true
}

func (r *reader) decodeNillable(p *plan, at unsafe.Pointer) bool {
	if r.skip(null) {
		if *(*unsafe.Pointer)(at) != nil { // each of these begins with a pointer
			p.valueAt(at).SetZero()
		}
		return true
	}
	switch p.shape {
	case binaryString:
		content, ok := r.content(majorBytes)
		*(*[]byte)(at) = bytes.Clone(content)
		return ok
	case pointer:
		target := (*unsafe.Pointer)(at)
		if *target == nil {
			*target = reflect.New(p.element.of).UnsafePointer()
		}
		return r.decode(p.element, *target)
	case list:
		return r.decodeList(p, at)
	default:
		return r.decodeTable(p, p.valueAt(at))
	}
}

// trusted is how many elements are allocated before any has been read, since a damaged array can claim any length.
const trusted = 4096

func (r *reader) decodeList(p *plan, at unsafe.Pointer) bool {
	n, ok := r.length(majorArray)
	if !ok {
		return false
	}
	*(*[]byte)(at) = []byte{}
	slice := p.valueAt(at)
	for done := 0; done < n; {
		more := min(n-done, max(3*done, trusted))
		slice.Grow(more)
		slice.SetLen(done + more)
		for first := slice.UnsafePointer(); more > 0; done, more = done+1, more-1 {
			if !r.decode(p.element, unsafe.Add(first, uintptr(done)*p.element.size)) {
				slice.SetZero()
				return false
			}
		}
	}
	return true
}

func (r *reader) decodeTable(p *plan, entries reflect.Value) bool {
	n, ok := r.length(majorMap)
	if !ok {
		return false
	}
	if entries.IsNil() {
		entries.Set(reflect.MakeMapWithSize(p.of, min(n, trusted)))
	}
	key, value := reflect.New(p.of.Key()).Elem(), reflect.New(p.of.Elem())
	for range n {
		major, number, ok := r.head()
		value.Elem().SetZero()
		if !ok || major != majorUnsigned || key.OverflowUint(number) || !r.decode(p.element, value.UnsafePointer()) {
			return false
		}
		key.SetUint(number)
		entries.SetMapIndex(key, value.Elem())
	}
	return true
}

func (r *reader) decodeRecord(p *plan, at unsafe.Pointer) bool {
	n, ok := r.length(majorMap)
	for i := 0; ok && n > 0 && i < len(p.fields) && len(r.rest) > 0; i++ {
		if f := &p.fields[i]; r.rest[0] == f.key[0] && (len(f.key) == 1 || bytes.HasPrefix(r.rest, f.key)) {
			r.rest, n = r.rest[len(f.key):], n-1
			ok = r.decode(f.plan, unsafe.Add(at, f.offset))
		}
	}
	return ok && n == 0
}
