//go:build !linux

package main

import "errors"

var errNeedsLinux = errors.New("the scale suite reads Linux's counters")

func runScale(string) (string, error)               { return "", errNeedsLinux }
func runScaleTrial(string, string) (figures, error) { return nil, errNeedsLinux }
