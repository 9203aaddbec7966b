package pool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"lab/reports/internal/table"
)

// Machine is the hardware behind a time: the agents' host, and the model's back end.
type Machine struct {
	CPU, Arch string
	Cores     int
	MemoryGiB int // rounded, since equal machines report slightly different amounts
	Backend   string
}

func (p *Pool) machine(t *Trial) int {
	m, _ := t.Run.Model(t.Model)
	h := t.Run.Host
	if resumed := t.Trial.Machine; resumed != nil {
		h, m.Backend = resumed.Host, resumed.Backend
	}
	machine := Machine{h.CPU, h.Arch, h.Cores, int(math.Round(float64(h.MemoryBytes) / (1 << 30))), m.Backend}
	p.Machines = table.Once(p.Machines, machine)
	return slices.Index(p.Machines, machine)
}

func (m Machine) String() string {
	return fmt.Sprintf("%s (%s, %s, %d GiB), model on %s",
		cmp.Or(m.CPU, "an unknown CPU"), m.Arch, table.Plural(m.Cores, "core"), m.MemoryGiB, cmp.Or(m.Backend, "unknown hardware"))
}

// MachineName is the short name of Pool.Machines[i].
func MachineName(i int) string { return "M" + strconv.Itoa(i+1) }
