// Command hybrid prints the hybrid test model as a GGUF file, for scripts/check-hybrid.
package main

import (
	"log"
	"os"

	"lab/lab/model/internal/rehearsal"
)

func main() {
	if _, err := os.Stdout.Write(rehearsal.Hybrid()); err != nil {
		log.Fatal(err)
	}
}
