package codec_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/core"
	"github.com/sortie-hpc/sortie/internal/protocol"
	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

func messages() []reflect.Type {
	return []reflect.Type{
		reflect.TypeFor[core.Kept](), reflect.TypeFor[[]core.Record](), reflect.TypeFor[core.Past](),
		reflect.TypeFor[protocol.ToWorker](),
		reflect.TypeFor[protocol.FromWorker](), reflect.TypeFor[task.Submission](), reflect.TypeFor[api.Results](),
		reflect.TypeFor[api.Status](), reflect.TypeFor[api.Tasks](), reflect.TypeFor[[]api.Worker](),
	}
}

// fill draws a value, with numbers of every width and containers that are nil, empty or neither.
func fill(v reflect.Value, random *rand.Rand) {
	if v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]() {
		for _, field := range v.Fields() {
			fill(field, random)
		}
	}
	if !v.CanSet() || random.IntN(4) == 0 {
		return
	}
	drawn := func(t reflect.Type) reflect.Value {
		part := reflect.New(t).Elem()
		fill(part, random)
		return part
	}
	switch bits, kind := random.Uint64(), v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(bits) >> random.IntN(64))
	case v.CanUint():
		v.SetUint(bits >> random.IntN(64))
	case v.CanFloat():
		v.SetFloat(random.NormFloat64())
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString("a name, with \xff, of more than 23 bytes"[:random.IntN(37)])
	case kind == reflect.Pointer:
		v.Set(drawn(v.Type().Elem()).Addr())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for range random.IntN(3) {
			v.Set(reflect.Append(v, drawn(v.Type().Elem())))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(3) {
			v.SetMapIndex(drawn(v.Type().Key()), drawn(v.Type().Elem()))
		}
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(0, int64(bits>>2)).UTC()))
	}
}

func TestPlansAgreeWithTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, message := range messages() {
		for range 60 {
			value := reflect.New(message)
			fill(value.Elem(), random)
			want, err := codec.LibraryEncode(value.Interface())
			if got := codec.Encode(value.Interface()); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%s encodes as\n%x, and by the library (%v) as\n%x", message, got, err, want)
			}
			if !codec.DecodeByPlan(want, reflect.New(message).Interface()) {
				t.Fatalf("%s is left to the library: %x", message, want)
			}
			decodeBothWays(t, message, want)
			for range 10 {
				damaged := bytes.Clone(want)
				damaged[random.IntN(len(damaged))] ^= 1 << random.IntN(8)
				decodeBothWays(t, message, damaged)
			}
			decodeBothWays(t, message, want[:random.IntN(len(want))])
		}
	}
}

func decodeBothWays(t *testing.T, message reflect.Type, data []byte) {
	t.Helper()
	got, want := reflect.New(message).Interface(), reflect.New(message).Interface()
	err, wantErr := codec.Decode(data, got), codec.LibraryDecode(data, want)
	hasNaN := func() bool { return bytes.Contains(codec.Encode(want), []byte{0xf9, 0x7e, 0}) } // which equals nothing
	if (err == nil) != (wantErr == nil) || (err == nil && !reflect.DeepEqual(got, want) && !hasNaN()) {
		t.Fatalf("%x decodes as\n%+v (%v), and by the library as\n%+v (%v)", data, got, err, want, wantErr)
	}
}

func TestLongListsComeBackWhole(t *testing.T) {
	var want, got []protocol.Ref
	for i := range protocol.Ref(100_000) {
		want = append(want, i*i)
	}
	if !codec.DecodeByPlan(codec.Encode(want), &got) || !reflect.DeepEqual(got, want) {
		t.Errorf("%d of %d came back, or came back changed", len(got), len(want))
	}
}
