package model

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFindGPU(t *testing.T) {
	for devices, want := range map[string]string{
		"":                                      "",
		"0x030000=1A03:2000 0x020000=8086:1521": "", // ASPEED's display chip, and Intel's network card
		"0x030000=102B:0522 0x030000=1234:1111": "", // Matrox, and QEMU
		"0x030000=1002:515E":                    "",
		"0x030000=1A03:2000 0x030200=10DE:2330": "an NVIDIA GPU",
		"0x030000=8086:A780 0x030000=1002:744C": "an AMD GPU",
		"0x038000=8086:56A0":                    "an Intel GPU",
	} {
		root := fstest.MapFS{}
		for i, device := range strings.Fields(devices) {
			class, id, _ := strings.Cut(device, "=")
			dir := fmt.Sprintf("sys/bus/pci/devices/0000:0%d:00.0/", i)
			root[dir+"class"] = &fstest.MapFile{Data: []byte(class + "\n")}
			root[dir+"uevent"] = &fstest.MapFile{Data: []byte("PCI_ID=" + id + "\n")}
		}
		if got := findGPU(root); got != want {
			t.Errorf("%s: found %q, want %q", devices, got, want)
		}
	}
	mac := fstest.MapFS{"sys/bus/platform/devices/406400000.gpu/uevent": {Data: []byte("DRIVER=asahi\nOF_NAME=gpu\n")}}
	if got := findGPU(mac); got != "an Apple GPU" {
		t.Errorf("Linux on a Mac: found %q", got)
	}
}
