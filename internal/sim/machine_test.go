package sim

import "testing"

func TestALargeMachineIsKeptFull(t *testing.T) {
	campaign, err := Machine{Nodes: 400, Cores: 32}.Run(100_000, 1)
	if err != nil || campaign.AcrossNodes < 100 || campaign.Use < 0.98 || campaign.Use > 1 {
		t.Errorf("%+v, %v", campaign, err)
	}
}
