package input

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding"
)

const maxPropertiesBytes = 1 << 20

// A Property is one setting from a properties file.
type Property struct {
	Name, Value string
}

// ReadProperties reads a Java properties file of up to 1 MiB, in any encoding that an import takes.
// Each name comes once, in file order, with its last value. Space around a value and a pair of
// quotes around all of it are dropped, and ${…} is not expanded. It also takes a JSON object of
// strings, which is how the command prints settings.
func ReadProperties(path string) ([]Property, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check the file's name", err)
	}
	defer file.Close()
	list, err := parseProperties(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

func parseProperties(r io.Reader) ([]Property, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxPropertiesBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxPropertiesBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d bytes; check that it is the right file", maxPropertiesBytes)
	}
	buffered := bufio.NewReader(bytes.NewReader(data))
	enc, err := detectEncoding(buffered, "")
	if enc == encoding.Nop {
		enc, err = detectCodePage(buffered)
	}
	if err != nil {
		return nil, err
	}
	// The library continues a line only over LF, and fails on a last line that has no end.
	const maxGrowth = 3
	text := string(decode(bytes.NewReader(data), enc).head(maxGrowth * len(data)))
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n"
	var list []Property
	object := map[string]string{}
	notJSON := json.Unmarshal([]byte(text), &object)
	if notJSON == nil {
		for _, name := range slices.Sorted(maps.Keys(object)) {
			list = append(list, Property{Name: name, Value: object[name]})
		}
		return list, nil
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	loaded, err := loader.LoadBytes([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%w; write one name=value on each line", err)
	}
	for _, name := range loaded.Keys() {
		value, _ := loaded.Get(name)
		list = append(list, Property{Name: name, Value: unquote(strings.TrimSpace(value))})
	}
	return list, nil
}

func unquote(value string) string {
	for _, quote := range []string{`"`, `'`} {
		if strings.Count(value, quote) == 2 && strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) {
			return value[1 : len(value)-1]
		}
	}
	return value
}
