package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/posix"
	"github.com/sortie-hpc/sortie/internal/transport/wire"
)

const (
	tagLabel   = "sortie/block"
	container  = "worker"
	accessDir  = "/.sortie/access"
	accessName = "access.json"
	// setupName is the file in the Secret that holds the pool's setup and env. They may hold passwords,
	// and many users can read a pod's manifest.
	setupName  = "setup"
	binaryDir  = "/.sortie/bin"
	binaryPath = binaryDir + "/sortie"
	// sharedMemory is a volume, because the 64 MB that a container has by default is too little for MPI.
	sharedMemory = "/dev/shm"
)

// awaitBinary waits as long as a worker waits for a lost server. Not every sleep takes fractions.
const awaitBinary = `deadline=$(($(date +%s) + 600))
until [ -x "$sortie" ]; do
	if [ "$(date +%s)" -gt "$deadline" ]; then
		echo "sortie: no server sent its binary to this pod within 10 minutes" >&2
		exit 1
	fi
	sleep 0.1 2>/dev/null || sleep 1
done
`

type object = map[string]any

func podName(block *provider.Block) string {
	if prefix := strings.TrimSuffix(block.Pool.Pod.Prefix, "-"); prefix != "" {
		return prefix + "-" + block.Tag
	}
	return block.Tag
}

// workerScript ends in an exec, so that the worker is process 1 and gets the pod's SIGTERM.
func workerScript(block *provider.Block) string {
	pool := block.Pool
	script := "trap 'exit 143' TERM\nsortie=" + posix.Quote(cmp.Or(pool.Binary, binaryPath)) + "\n"
	until := ""
	if pool.Walltime > 0 {
		// Kubernetes counts the deadline from before the image is pulled. A pod is not told that moment,
		// but its volumes were made within a second of it.
		started := "$(date -r " + sharedMemory + " +%s 2>/dev/null || date +%s)"
		script += fmt.Sprintf("sortie_until=$((%s + %d))\n", started, seconds(pool.Walltime)-1)
		until = ` --until "$sortie_until"`
	}
	if pool.Binary == "" {
		script += awaitBinary
	}
	script += ". " + accessDir + "/" + setupName + "\n"
	return script + `exec "$sortie" ` + posix.Quote(block.WorkerArgs(accessDir+"/"+accessName)...) + until + "\n"
}

func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

func podManifest(block *provider.Block) object {
	pod, name := &block.Pool.Pod, podName(block)
	command := []string{"/bin/sh", "-c", "exec " + posix.BestShell + ` -c "$0"`, workerScript(block)}
	for i, word := range command {
		command[i] = strings.ReplaceAll(word, "$", "$$") // or Kubernetes would rewrite $(NAME) and $$
	}
	volumes := []object{
		{"name": "access", "secret": object{"secretName": name}},
		{"name": "binary", "emptyDir": object{}},
		{"name": "shared-memory", "emptyDir": object{"medium": "Memory"}},
	}
	mounts := []object{
		{"name": "access", "mountPath": accessDir, "readOnly": true},
		{"name": "binary", "mountPath": binaryDir},
		{"name": "shared-memory", "mountPath": sharedMemory},
	}
	for i, volume := range pod.Volumes {
		// A pod that names one claim in two volumes never starts.
		first := slices.IndexFunc(pod.Volumes, func(other site.Volume) bool { return other.Claim == volume.Claim })
		name := fmt.Sprint("claim-", first)
		if first == i {
			volumes = append(volumes, object{"name": name, "persistentVolumeClaim": object{"claimName": volume.Claim}})
		}
		mounts = append(mounts, object{"name": name, "mountPath": volume.Path})
	}
	spec := object{
		// A Service named sortie would otherwise set SORTIE_PORT and SORTIE_SERVICE_HOST in every task.
		"enableServiceLinks": false,
		"restartPolicy":      "Never",
		"volumes":            volumes,
		"containers": []object{{
			"name": container, "image": pod.Image, "command": command, "volumeMounts": mounts,
			"resources": resources(block.Pool), "securityContext": securityContext(pod),
		}},
	}
	setIf(block.Pool.Walltime > 0, spec, "activeDeadlineSeconds", seconds(block.Pool.Walltime))
	setIf(pod.PullSecret != "", spec, "imagePullSecrets", []object{{"name": pod.PullSecret}})
	setIf(pod.ServiceAccount != "", spec, "serviceAccountName", pod.ServiceAccount)
	setIf(len(pod.NodeSelector) > 0, spec, "nodeSelector", pod.NodeSelector)
	metadata := object{"name": name, "labels": object{tagLabel: block.Tag}}
	setIf(pod.Namespace != "", metadata, "namespace", pod.Namespace)
	setIf(len(pod.Annotations) > 0, metadata, "annotations", pod.Annotations)
	return object{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
}

func setIf(wanted bool, in object, key string, value any) {
	if wanted {
		in[key] = value
	}
}

// resources leaves out a request that the pool does not state, which Kubernetes then takes from the limit.
func resources(pool *site.Pool) object {
	limits := object{}
	for name, quantity := range pool.Pod.Limits {
		limits[name] = quantity
	}
	isGPU := func(name string) bool { return strings.Contains(name, "gpu") }
	namesGPU := slices.ContainsFunc(slices.Collect(maps.Keys(limits)), isGPU)
	setIf(pool.CPUs > 0 && limits["cpu"] == nil, limits, "cpu", fmt.Sprint(pool.CPUs))
	setIf(pool.Mem > 0 && limits["memory"] == nil, limits, "memory", fmt.Sprint((pool.Mem+1023)>>10, "Ki"))
	setIf(pool.GPUs > 0 && !namesGPU, limits, "nvidia.com/gpu", fmt.Sprint(pool.GPUs))
	all := object{"limits": limits}
	setIf(len(pool.Pod.Requests) > 0, all, "requests", pool.Pod.Requests)
	return all
}

func securityContext(pod *site.Pod) object {
	security := object{}
	if pod.NonRoot {
		// These are all that the "restricted" Pod Security Standard asks for.
		security = object{
			"runAsNonRoot": true, "allowPrivilegeEscalation": false,
			"capabilities": object{"drop": []string{"ALL"}}, "seccompProfile": object{"type": "RuntimeDefault"},
		}
	}
	setIf(pod.User != nil, security, "runAsUser", pod.User)
	setIf(pod.Group != nil, security, "runAsGroup", pod.Group)
	return security
}

// secretManifest makes the pod the owner of the Secret, so that whoever deletes the pod deletes the Secret too.
func secretManifest(owner *pod, block *provider.Block, access *wire.Access) object {
	text, _ := json.Marshal(access) // strings and numbers cannot fail
	return object{
		"apiVersion": "v1", "kind": "Secret",
		"metadata": object{
			"name": owner.Metadata.Name, "labels": object{tagLabel: owner.tag()},
			"ownerReferences": []object{
				{"apiVersion": "v1", "kind": "Pod", "name": owner.Metadata.Name, "uid": owner.Metadata.UID},
			},
		},
		"data": object{accessName: text, setupName: []byte(block.Prepare() + ":\n")},
	}
}
