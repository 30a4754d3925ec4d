package mpi

import (
	"slices"
	"strings"
	"testing"

	"github.com/sortie-hpc/sortie/internal/cli/doctor/nodes"
	"github.com/sortie-hpc/sortie/internal/cli/doctor/survey"
)

func names(all []setting) (texts []string) {
	for _, each := range all {
		texts = append(texts, each.String())
	}
	return texts
}

func TestFixesComeInOrderOfCost(t *testing.T) {
	n := network{usable: []string{"ib0", "eth0"}, all: []string{"eth0", "ib0", "docker0"}, rdma: []string{"mlx5_0:1"}}
	got := names(fixes(library{version: "Open MPI v5.0.3"}, n, true))
	last := -1
	for _, want := range []string{
		tcpInclude + "=ib0,eth0", tcpInclude + "=ib0", tcpInclude + "=eth0", "UCX_NET_DEVICES=mlx5_0:1",
		"OMPI_MCA_pml=ob1", "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm,tcp",
		"UCX_TLS=tcp,self,sm UCX_NET_DEVICES=eth0", "FI_PROVIDER=tcp",
	} {
		at := slices.Index(got, want)
		if at <= last {
			t.Fatalf("%s is missing or too early in:\n%s", want, strings.Join(got, "\n"))
		}
		last = at
	}
}

func TestFixesSuitTheLibrary(t *testing.T) {
	n := network{usable: []string{"eth0"}, all: []string{"eth0", "ib0"}}
	for _, each := range []struct {
		library library
		across  bool
		want    []string
	}{
		{library{version: "MPICH Version: 4.0.2", device: "MPICH Device: ch4:ucx"}, true,
			[]string{"UCX_TLS=tcp,self,sm", "UCX_TLS=tcp,self,sm UCX_NET_DEVICES=eth0"}},
		{library{Family: "cray"}, true, []string{"FI_PROVIDER=tcp", "FI_PROVIDER=tcp FI_TCP_IFACE=eth0"}},
		{library{version: "Intel(R) MPI Library 2021"}, false,
			[]string{"UCX_TLS=tcp,self,sm", "FI_PROVIDER=tcp", "I_MPI_FABRICS=shm"}},
	} {
		if got := names(fixes(each.library, n, each.across)); !slices.Equal(got, each.want) {
			t.Errorf("%+v gets %q", each.library, got)
		}
	}
}

func TestAListOfExcludedInterfacesIsNotJoinedByOneOfIncluded(t *testing.T) {
	n := network{usable: []string{"eth0"}, all: []string{"eth0", "ib0"}, excludes: true}
	got := names(fixes(library{Family: "openmpi"}, n, true))
	if got[0] != tcpExclude+"=ib0,lo" || strings.Contains(strings.Join(got, " "), tcpInclude) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyWhatEveryNodeCanUseIsTried(t *testing.T) {
	all := []survey.Interface{{Name: "eth0", Speed: 1}, {Name: "ib0", Speed: 100}, {Name: "dead"}, {Name: "own"}}
	n := networkOf(nodes.Facts{DeadLinks: []string{"dead"}, Nodes: []survey.Node{
		{Interfaces: all, RDMA: []string{"a:1", "b:1"}}, {Interfaces: all[:3], RDMA: []string{"b:1"}},
	}})
	if !slices.Equal(n.usable, []string{"ib0", "eth0"}) || !slices.Equal(n.rdma, []string{"b:1"}) || len(n.all) != 4 {
		t.Errorf("got %+v", n)
	}
}
