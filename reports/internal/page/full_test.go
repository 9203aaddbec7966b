//go:build full

package page_test

func init() { manyTrials = 1000 }
