package input

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJoinedExportsKeepEveryRow(t *testing.T) {
	const first, wider = "sku,town\n1,Hull\n", "sku,town,boxes\n2,York,9\n"
	const hull, york = `1 {"sku":"1","town":"Hull"}`, `2 {"sku":"2","town":"York","boxes":"9"}`
	for text, last := range map[string]string{
		first + wider:                  york,
		first + "\n" + wider:           york,
		first + byteOrderMark + wider:  york,
		"sku,town,\n1,Hull,\n" + wider: york,
		"Stock\n\n" + first + wider:    york,
		first + "town,sku\nYork,2\n":   `2 {"town":"York","sku":"2"}`,
		first + "n,sku,town\n9,2,York": `2 {"n":"9","sku":"2","town":"York"}`,
	} {
		got, plan, err := read(text, keyed("sku"))
		require.NoError(t, err, text)
		require.Equal(t, []string{hull, last}, got, text)
		require.Contains(t, plan.Notes[len(plan.Notes)-1], "is another header", text)
	}
	got, _, err := read(first+strings.Repeat("1,Hull\n", 2*sampleRows)+wider, keyed("sku"))
	require.NoError(t, err)
	require.Len(t, got, 2*sampleRows+2)
}

func TestJoinedExportsThatDoNotFitAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"sku,town\n1,Hull\nsku,city,boxes\n2,York,9\n":                 "line 3: it has 3 cells",
		"sku,town\n1,Hull\nsku;town;boxes\n2;York;9\n":                 "line 3: it has 1 cell",
		"sku,town,boxes\n1,Hull,9\nsku,town\n2,York\n":                 "line 3: it has 2 cells",
		"sku,town,n\n1,Hull,9\n2,Ely,8\n\nsku,city,n,kg\n3,York,7,1\n": "line 5: it has 4 cells",
		"SKU\n1\nsku;town\n2;York\n":                                   "line 3: it has 2 cells",
		"town,n\nHull,9\n\ntown,n,sku\nYork,7,2\n":                     `no field "sku"`,
	} {
		_, _, err := read(text, keyed("sku"))
		require.ErrorContains(t, err, want, text)
	}
}

func TestNoWayOfJoiningExportsLosesARow(t *testing.T) {
	firsts := []string{
		"sku\n1\n", "sku\n1\n2\n", "sku,town\n1,Hull\n", "sku,town\n1,Hull\n2,Ely\n", "SKU,Town\n1,Hull\n", "sku,town,\n1,Hull,\n",
		"sku,town\n1,Hull,\n", "sku;town\n1;Hull\n", "town,sku\nHull,1\n", "shop,sku,town\n7,1,Hull\n", "sku,2023\n1,5\n",
		"Stock\n\nsku,town\n1,Hull\n", "sku;n\n1;5\nsku,kg\n2,6\n",
	}
	seconds := []string{
		"sku,town,2024\n9,York,5\n", "sku,city,2024\n9,York,5\n", "2024,sku\n5,9\n", "sku\ttown\t2024\n9\tYork\t5\n",
		"sku,town,n,2024\n9,York,5,6\n",
	}
	for _, first := range firsts {
		for _, between := range []string{"", "\n", "\n\n", ",,\n", "# more\n", "\nMore\n", byteOrderMark} {
			for _, second := range seconds {
				text := first + between + second
				got, _, err := read(text, keyed("sku"))
				if err != nil {
					require.ErrorAs(t, err, new(*RowError), text)
					continue
				}
				require.True(t, strings.HasPrefix(got[0], "1 "), text)
				require.Contains(t, got[len(got)-1], "9", text)
			}
		}
	}
	got, _, err := read("Made today, at noon, by hand\nsku,town\n1,Hull\nsku,town,n,kg\n9,York,5,6\n", keyed("sku"))
	require.NoError(t, err)
	require.Len(t, got, 2)
	for _, first := range []string{"town\nHull\n", "Town,N\nHull,9\n\n", "town,n,kg\nHull,9,1\n\n"} {
		_, _, err := read(first+"town,n,sku\nYork,7,2\n", keyed("sku"))
		require.ErrorContains(t, err, `no field "sku"`, first)
	}
}

func TestDetailsAboveATableAreNotAnExport(t *testing.T) {
	for _, details := range []string{"sku,100-200\nby,me\n\n", "sku,all\n", "Town\nby me\n\n", "town,any\nby,me\n", "by,me\nsku,all\nin,Hull\n\n"} {
		got, plan, err := read(details+"sku,town,n,kg\n1,Hull,2,3\n", keyed("sku"))
		require.NoError(t, err, details)
		require.Equal(t, []string{`1 {"sku":"1","town":"Hull","n":"2","kg":"3"}`}, got, details)
		require.Contains(t, plan.Notes[0], "what is above it is left out")
	}
}

func TestDataThatResemblesTheHeaderStaysData(t *testing.T) {
	for text, key := range map[string]string{"0,1\n1,0\n1,1\n": "0", "A,B\nB,A\nA,A\n": "A", "name,type\ntype,text\nname,text\n": "name"} {
		got, _, err := read(text, keyed(key))
		require.NoError(t, err, text)
		require.Len(t, got, 2, text)
	}
}

func TestQuotesCanBeText(t *testing.T) {
	for text, want := range map[string]string{
		"id\tsong\n1\t\"Heroes\" live\n2\tb\n": `"Heroes" live`,
		"id\tsong\n1\t\"Heroes\"\n2\tb\n":      `"Heroes"`,
		"id\tsong\n1\t\"Heroes\n2\tb\n":        `"Heroes`,
		"id\tsong\n1\t\"Heroes\n2\t12\"\n":     `"Heroes`,
		"id,song\r1,\"Heroes\r2,12\"\r":        `"Heroes`,
	} {
		_, plan, err := read(text, keyed("id"))
		if err == nil {
			require.Len(t, plan.Notes, 1, text)
			require.Contains(t, plan.Notes[0], "--literal-quotes")
		} else {
			require.ErrorContains(t, err, "--literal-quotes")
		}
		got, plan, err := read(text, Options{Keys: []string{"id"}, LiteralQuotes: true})
		require.NoError(t, err, text)
		require.Len(t, got, 2, text)
		require.Equal(t, fmt.Sprintf(`1 {"id":"1","song":%q}`, want), got[0])
		require.Empty(t, plan.Notes)
	}
	_, plan, err := read("id,n,address\n1,2,\"Flat 3,\nHull\"\n", keyed("id"))
	require.NoError(t, err)
	require.Empty(t, plan.Notes, "ordinary quoting needs no note")
}

func TestColumnsOfOneNameAreToldApart(t *testing.T) {
	got, plan, err := read("id,n,n,n 3,,column 5,id\n1,a,b,c,d,e,f\n", keyed("id"))
	require.NoError(t, err)
	require.Equal(t, []string{`1 {"id":"1","n":"a","n 3 3":"b","n 3":"c","column 5 5":"d","column 5":"e","id 7":"f"}`}, got)
	require.Len(t, plan.Notes, 1)
	require.Contains(t, plan.Notes[0], `the second "n" is stored as "n 3 3"`)
}

func TestTooManyColumnsNameTheLimit(t *testing.T) {
	for _, name := range []string{"c", "a name that takes the header past the sample"} {
		text := "id" + strings.Repeat(","+name, 70_000) + "\n1" + strings.Repeat(",x", 70_000) + "\n"
		_, _, err := read(text, Options{Keys: []string{"id"}, MaxRowBytes: 32 << 20, SkipBad: true})
		require.ErrorContains(t, err, "line 1: it has more than 65536 cells, the limit on columns")
	}
}
