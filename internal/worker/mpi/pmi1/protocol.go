package pmi1

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxLine is the longest line that a rank may send, in bytes. It is MPICH's own limit many times
// over, which leaves room for a long abort message.
const MaxLine = 16 << 10

// The sizes that get_maxes announces. They are Hydra's, which every client is tested against.
const (
	maxKVSName = 256
	maxKey     = 64
	maxValue   = 1024
)

// request holds a line's key=value words.
type request map[string]string

func parseRequest(line string) request {
	words, value, hasValue := strings.Cut(line, " value=")
	req := request{}
	for word := range strings.FieldsSeq(words) {
		key, text, _ := strings.Cut(word, "=")
		req[key] = text
	}
	if hasValue {
		req["value"] = value // it runs to the end of the line, spaces and all
	}
	return req
}

func (e *Engine) answer(r *rank, line string) Effects {
	line = strings.TrimSuffix(line, "\n")
	if len(line) > MaxLine || strings.Contains(line, "\n") {
		return e.violation(r, line)
	}
	req := parseRequest(line)
	switch {
	case r.spawn != nil || req["mcmd"] == "spawn":
		return r.refuseSpawn(req)
	case req["cmd"] == "init":
		return e.initialize(r, req)
	case req["cmd"] == "abort":
		return e.abort(Abort{Rank: r.number, Code: abortCode(req["exitcode"])})
	case r.phase != initialized:
		return e.violation(r, line)
	}
	switch req["cmd"] {
	case "get_maxes":
		return r.reply("maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxKVSName, maxKey, maxValue)
	case "get_appnum":
		return r.reply("appnum rc=0 appnum=0")
	case "get_universe_size":
		return r.reply("universe_size rc=0 size=%d", e.size)
	case "get_my_kvsname":
		return r.reply("my_kvsname rc=0 kvsname=%s", e.kvsname)
	case "put":
		return e.put(r, req)
	case "get":
		return e.get(r, req)
	case "barrier_in":
		return e.enterBarrier(r)
	case "finalize":
		r.phase = finalized
		return r.reply("finalize_ack rc=0")
	case "publish_name", "unpublish_name", "lookup_name":
		return r.reply("%s_result rc=1 msg=sortie_has_no_name_service", strings.TrimSuffix(req["cmd"], "_name"))
	default:
		return e.violation(r, line)
	}
}

// abortCode is 1 for a request to abort that gives no code.
func abortCode(text string) int {
	code, err := strconv.Atoi(text)
	if err != nil {
		return 1
	}
	return code
}

// initialize may follow finalize, as a rank can be a script that runs one program after another.
func (e *Engine) initialize(r *rank, req request) Effects {
	if version := req["pmi_version"]; version != "1" {
		return e.giveUp(r, fmt.Sprintf(
			"wants PMI version %.8q, and sortie serves version 1; use an MPI built for PMI-1, or its own launcher",
			version))
	}
	r.phase = initialized
	// Subversion 2 would turn on MPICH 5's barriers among groups.
	return r.reply("response_to_init rc=0 pmi_version=1 pmi_subversion=1")
}

func (e *Engine) put(r *rank, req request) Effects {
	key, value := req["key"], req["value"]
	switch {
	case req["kvsname"] != e.kvsname:
		return r.reply("put_result rc=-1 msg=unknown_kvsname")
	case key == "" || len(key) > maxKey || len(value) > maxValue:
		return r.reply("put_result rc=-1 msg=bad_key_or_value_length")
	case !e.store.put(key, value):
		return e.overflow()
	default:
		return r.reply("put_result rc=0")
	}
}

// get fails at once for a missing key, as MPICH probes for several that only Hydra has.
func (e *Engine) get(r *rank, req request) Effects {
	value, ok := e.store.values[req["key"]]
	if !ok || req["kvsname"] != e.kvsname {
		return r.reply("get_result rc=-1 msg=key_not_found")
	}
	return r.reply("get_result rc=0 value=%s", value)
}

func (e *Engine) violation(r *rank, line string) Effects {
	return e.giveUp(r, fmt.Sprintf(
		"broke the PMI-1 protocol with %.60q; use an MPI of the MPICH family, and let nothing else write to PMI_FD",
		line))
}

func (r *rank) reply(format string, args ...any) Effects {
	return Effects{Replies: []Reply{{Rank: r.number, Line: "cmd=" + fmt.Sprintf(format, args...) + "\n"}}}
}

// spawn follows one program's lines in a spawn request, from mcmd=spawn to endcmd.
type spawn struct{ position, total int }

// refuseSpawn replies only after the request's last program, which is when the client reads.
func (r *rank) refuseSpawn(req request) Effects {
	if r.spawn == nil {
		r.spawn = &spawn{}
	}
	if n, err := strconv.Atoi(req["spawnssofar"]); err == nil {
		r.spawn.position = n
	}
	if n, err := strconv.Atoi(req["totspawns"]); err == nil {
		r.spawn.total = n
	}
	if _, end := req["endcmd"]; !end || len(req) > 1 {
		return Effects{}
	}
	more := r.spawn.position < r.spawn.total
	r.spawn = nil
	if more {
		return Effects{}
	}
	return r.reply("spawn_result rc=-1 msg=sortie_cannot_spawn")
}
