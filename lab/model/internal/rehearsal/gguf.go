package rehearsal

import (
	"encoding/binary"
	"fmt"
)

// GGUF version 3, as far as this model needs it.
const (
	ggufVersion   = 3
	ggufAlignment = 32

	typeUint32  uint32 = 4
	typeInt32   uint32 = 5
	typeFloat32 uint32 = 6
	typeString  uint32 = 8
	typeArray   uint32 = 9

	tensorFloat32 uint32 = 0
)

type property struct {
	key   string
	value any
}

type tensor struct {
	name   string
	shape  []uint64
	values []float32
}

func encode(properties []property, tensors []tensor) []byte {
	head := put([]byte("GGUF"), uint32(ggufVersion), uint64(len(tensors)), uint64(len(properties)))
	for _, p := range properties {
		head = putValue(put(head, p.key), p.value)
	}
	var data []byte
	for _, t := range tensors {
		head = put(head, t.name, uint32(len(t.shape)), t.shape, tensorFloat32, uint64(len(data)))
		data = pad(put(data, t.values))
	}
	return append(pad(head), data...)
}

// putValue appends a property's value after its type.
func putValue(b []byte, value any) []byte {
	switch v := value.(type) {
	case int:
		return put(b, typeUint32, uint32(v))
	case float32:
		return put(b, typeFloat32, v)
	case string:
		return put(b, typeString, v)
	case []int32:
		return put(b, typeArray, typeInt32, uint64(len(v)), v)
	case []string:
		b = put(b, typeArray, typeString, uint64(len(v)))
		for _, s := range v {
			b = put(b, s)
		}
		return b
	}
	panic(fmt.Sprintf("no GGUF type for %T", value))
}

// put appends strings and fixed-size values.
func put(b []byte, values ...any) []byte {
	for _, value := range values {
		if s, ok := value.(string); ok {
			b = append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
			continue
		}
		var err error
		if b, err = binary.Append(b, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
	return b
}

func pad(b []byte) []byte {
	return append(b, make([]byte, (ggufAlignment-len(b)%ggufAlignment)%ggufAlignment)...)
}
