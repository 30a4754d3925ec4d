package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/sortie-hpc/sortie/internal/task"
	"github.com/sortie-hpc/sortie/internal/transport/codec"
)

// withBody decodes a request's body for a handler.
func withBody[T any](handle func(*http.Request, *T) (any, error)) handler {
	return func(r *http.Request) (any, error) {
		body, err := readBody(r)
		if err != nil {
			return nil, err
		}
		request := new(T)
		if err := parse(r, body, request); err != nil {
			return nil, err
		}
		return handle(r, request)
	}
}

// readBody treats an empty JSON body as an empty object.
func readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > task.MaxSubmission {
		return nil, fmt.Errorf("the request is %s, over the limit of %s; split it into several jobs",
			task.FormatBytes(r.ContentLength), task.FormatBytes(task.MaxSubmission))
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, task.MaxSubmission))
	if !speaksCBOR(r) && len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	return body, err
}

// parse refuses unknown keys in JSON, because people type it: a misspelt list of tasks would cancel the whole job.
func parse(r *http.Request, body []byte, into any) error {
	if speaksCBOR(r) {
		return codec.Decode(body, into)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field == "" {
		return errors.New("the body must be a JSON object")
	} else if ok {
		kind := cmp.Or(jsonKinds[wrong.Type.Kind()], "a whole number")
		return fmt.Errorf("%s takes %s, and the body has a JSON %s there", wrong.Field, kind, wrong.Value)
	}
	// The library gives this error no type, so it can be told only by its text.
	if key, unknown := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); unknown {
		return fmt.Errorf("%.80s is not a key of this request; docs/reference/api.md lists them", key)
	}
	if err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		err = errors.New("more follows its first value")
	}
	if err != nil {
		return fmt.Errorf("the body is not JSON: %w", err)
	}
	return nil
}

// jsonKinds names what a field of each kind takes. A kind that is not listed takes any whole number.
var jsonKinds = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Bool: "true or false", reflect.Slice: "a list",
	reflect.Struct: "an object", reflect.Map: "an object",
	reflect.Uint32: "a whole number from 0", reflect.Uint64: "a whole number from 0",
}

// number reads a count from the query. A parameter that is absent or malformed counts as 0.
func number(r *http.Request, name string) int {
	n, _ := strconv.ParseUint(r.FormValue(name), 10, 31)
	return int(n)
}

// checkNumbers refuses malformed counts. It is for the parameters that people type, as [number] would hide a mistake.
func checkNumbers(r *http.Request, names ...string) error {
	for _, name := range names {
		text := r.FormValue(name)
		if _, err := strconv.ParseUint(text, 10, 31); err != nil && text != "" {
			return fmt.Errorf("%s takes a whole number from 0, not %.80q", name, text)
		}
	}
	return nil
}

// withNumbers calls [checkNumbers] before a handler.
func withNumbers(handle handler, names ...string) handler {
	return func(r *http.Request) (any, error) {
		if err := checkNumbers(r, names...); err != nil {
			return nil, err
		}
		return handle(r)
	}
}

// jobNumber reads the job in the path, for the routes that take only an id and so need not ask the loop.
func jobNumber(r *http.Request) task.JobID {
	id, _ := strconv.ParseUint(r.PathValue("job"), 10, 32)
	return task.JobID(id)
}
