package server

import (
	"bytes"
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

func decode[T any](r *http.Request) (*T, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	request := new(T)
	return request, parse(r, body, request)
}

// readBody takes an empty body for an empty object.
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

// parse refuses unknown keys in JSON, which people write: a misspelt list of tasks would cancel them all.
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
		return fmt.Errorf("%s takes %s, and the body has a JSON %s there", wrong.Field, kindOf(wrong.Type), wrong.Value)
	}
	if key, unknown := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); unknown { // this error has no type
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

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Uint32, reflect.Uint64:
		return "a whole number from 0"
	default:
		return "a whole number"
	}
}

// checkNumbers is for the parameters that people write, as [number] would take a fault for 0.
func checkNumbers(r *http.Request, names ...string) error {
	for _, name := range names {
		if _, err := strconv.ParseUint(r.FormValue(name), 10, 31); err != nil && r.FormValue(name) != "" {
			return fmt.Errorf("%s takes a whole number from 0, not %.80q", name, r.FormValue(name))
		}
	}
	return nil
}
