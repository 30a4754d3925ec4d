package doctor

import (
	"slices"
	"strings"
	"testing"
)

func names(all []setting) (texts []string) {
	for _, each := range all {
		texts = append(texts, each.String())
	}
	return texts
}

func TestCuresComeInOrderOfCost(t *testing.T) {
	n := network{usable: []string{"ib0", "eth0"}, all: []string{"eth0", "ib0", "docker0"}, rdma: []string{"mlx5_0:1"}}
	got := names(cures(library{version: "Open MPI v5.0.3"}, n, true))
	last := -1
	for _, want := range []string{
		tcpInclude + "=ib0,eth0", tcpInclude + "=ib0", tcpInclude + "=eth0", "UCX_NET_DEVICES=mlx5_0:1", "OMPI_MCA_pml=ob1",
		"OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm,tcp", "UCX_TLS=tcp,self,sm UCX_NET_DEVICES=eth0", "FI_PROVIDER=tcp",
	} {
		at := slices.Index(got, want)
		if at <= last {
			t.Fatalf("%s is missing or too early in:\n%s", want, strings.Join(got, "\n"))
		}
		last = at
	}
}

func TestCuresSuitTheLibrary(t *testing.T) {
	n := network{usable: []string{"eth0"}, all: []string{"eth0", "ib0"}}
	for _, each := range []struct {
		library library
		across  bool
		want    []string
	}{
		{library{version: "MPICH Version: 4.0.2", device: "MPICH Device: ch4:ucx"}, true, []string{"UCX_TLS=tcp,self,sm", "UCX_TLS=tcp,self,sm UCX_NET_DEVICES=eth0"}},
		{library{Family: "cray"}, true, []string{"FI_PROVIDER=tcp", "FI_PROVIDER=tcp FI_TCP_IFACE=eth0"}},
		{library{version: "Intel(R) MPI Library 2021"}, false, []string{"UCX_TLS=tcp,self,sm", "FI_PROVIDER=tcp", "I_MPI_FABRICS=shm"}},
	} {
		if got := names(cures(each.library, n, each.across)); !slices.Equal(got, each.want) {
			t.Errorf("%+v gets %q", each.library, got)
		}
	}
}

func TestAListOfExcludedInterfacesIsNotJoinedByOneOfIncluded(t *testing.T) {
	n := network{usable: []string{"eth0"}, all: []string{"eth0", "ib0"}, excludes: true}
	got := names(cures(library{Family: "openmpi"}, n, true))
	if got[0] != tcpExclude+"=ib0,lo" || strings.Contains(strings.Join(got, " "), tcpInclude) {
		t.Errorf("got %q", got)
	}
}
