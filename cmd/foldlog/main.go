// Foldlog reads, writes and maintains a foldlog store. Run 'foldlog --help' for its commands.
package main

import (
	"os"

	"github.com/foldlog/foldlog/internal/tools/cli"
)

func main() { os.Exit(cli.Main()) }
