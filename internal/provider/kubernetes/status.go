package kubernetes

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/provider"
)

// stalling are the reasons for which a container cannot start for now. The kubelet keeps trying,
// and a registry that is down or busy gives the same reasons as an image that does not exist.
var stalling = []string{
	"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable",
	"CreateContainerConfigError", "CreateContainerError",
}

// pod holds the fields of a Kubernetes Pod that sortie reads.
type pod struct {
	Metadata struct {
		Name, Namespace, UID string
		Labels               map[string]string
		DeletionTimestamp    time.Time
	}
	Status struct {
		explanation
		Phase      string
		StartTime  time.Time
		Conditions []struct {
			explanation
			Type, Status string
		}
		ContainerStatuses []struct {
			Name  string
			State containerState
		}
	}
}

type containerState struct {
	Waiting    *explanation
	Running    *struct{}
	Terminated *struct {
		explanation
		ExitCode   int
		FinishedAt time.Time
	}
}

type explanation struct{ Reason, Message string }

func (e explanation) String() string { return strings.Trim(e.Reason+": "+e.Message, ": \n") }

func (p *pod) tag() string { return p.Metadata.Labels[tagLabel] }

func (p *pod) id() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// worker returns the state of sortie's container. A cluster may have added other containers.
func (p *pod) worker() containerState {
	for _, status := range p.Status.ContainerStatuses {
		if status.Name == container {
			return status.State
		}
	}
	return containerState{}
}

func (p *pod) status(now time.Time) provider.Status {
	status := provider.Status{Tag: p.tag(), SchedulerID: p.id(), Phase: provider.Ended}
	state := p.worker()
	switch end := state.Terminated; {
	case p.Status.Phase == "Failed" && p.Status.Reason != "":
		status.Reason = p.Status.String()
	case !p.Metadata.DeletionTimestamp.IsZero():
		status.Reason = "the pod was deleted"
	case end != nil:
		status.Reason = fmt.Sprintf("%s (exit code %d)", end.explanation, end.ExitCode)
	case p.Status.Phase == "Failed" || p.Status.Phase == "Succeeded":
		status.Reason = p.Status.Phase
	case state.Running != nil:
		status.Phase = provider.Running
	case state.Waiting != nil:
		status.Phase, status.Reason = provider.Queued, state.Waiting.String()
		status.Stalled = slices.Contains(stalling, state.Waiting.Reason)
		status.Hopeless = state.Waiting.Reason == "InvalidImageName"
	default:
		status.Phase, status.Reason = provider.Queued, p.Status.Phase
		for _, condition := range p.Status.Conditions {
			if condition.Type == "PodScheduled" && condition.Status == "False" {
				status.Reason = condition.String()
			}
		}
	}
	if end := state.Terminated; end != nil && !end.FinishedAt.IsZero() {
		now = end.FinishedAt
	}
	if status.Phase != provider.Queued && !p.Status.StartTime.IsZero() {
		status.Ran = max(now.Sub(p.Status.StartTime), 0)
	}
	return status
}
