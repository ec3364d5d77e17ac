# Every target needs only Go, except where it says otherwise. CONTRIBUTING.md explains them.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
TESTFLAGS ?=
SIMTIME ?= 30m
FUZZTIME ?= 5m
PORTED ?= ./internal/base/vfs ./store ./internal/tools/cli
BENCHFLAGS ?= -docs ../docs

GOLANGCI_LINT = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
APIDIFF = golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w'

.PHONY: build demo test test-windows test-arm64 test-kafka test-clients test-s3 test-released sim planted-bugs fuzz vet vet-platforms lint bench bench-scale bench-shapes bench-sustained bench-kafka apidiff dist

build:
	$(BUILD) -o bin/ ./cmd/foldlog

demo:
	go run ./examples/demo

test:
	go test $(TESTFLAGS) ./...

# Needs wine 8 or later, and GNU ld, on linux/amd64.
test-windows:
	.ci/wine-go-test -short $(TESTFLAGS) $(PORTED)

# Needs qemu-aarch64, on Linux.
test-arm64:
	FOLDLOG_QEMU=qemu-aarch64 GOARCH=arm64 go test -exec qemu-aarch64 -short $(TESTFLAGS) $(PORTED)

# Needs Java 17, Maven and kcat.
test-kafka:
	go test -tags kafka -p 1 -timeout 15m -run '^TestKafka' $(TESTFLAGS) \
		$$(grep -rl --include='*_test.go' --exclude-dir=bench --exclude-dir=clients '^func TestKafka' . | xargs -n1 dirname | sort -u)

# Needs Java 17, Maven, kcat, Python with pip, and Node.js with npm.
test-clients: build bin/clients/fetched
	cd internal/test/clients && go test -count 1 -timeout 20m -parallel 4 $(TESTFLAGS) .

bin/clients/fetched: internal/test/clients/testdata/pom.xml
	rm -rf bin/clients
	mvn --batch-mode --quiet -f $< -DoutputDirectory='$(CURDIR)/bin/clients/jars' \
		org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies
	python3 -m pip install --quiet --target bin/clients/python confluent-kafka==2.16.2
	npm install --silent --prefix bin/clients kafkajs@2.2.4
	touch $@

# Needs MinIO's server, as minio in the PATH or in $MINIO.
test-s3:
	go test -tags s3 -run '^TestS3' $(TESTFLAGS) ./internal/test/operations

sim:
	FOLDLOG_SIM_TIME=$(SIMTIME) go test -v -count 1 -timeout 0 -run '^TestRandomRuns' ./internal/test/sim

# Builds the command of an earlier commit, and passes a store back and forth between the two.
test-released:
	@test -n '$(BASE)' || { echo 'usage: make test-released BASE=<commit>' >&2; exit 2; }
	@set -e; old=$$(mktemp -d); trap 'rm -rf "$$old"' EXIT; \
	git archive -o "$$old/base.tar" '$(BASE)'; \
	(cd "$$old" && tar xf base.tar && go build -buildvcs=false -o foldlog.exe ./cmd/foldlog); \
	FOLDLOG_RELEASED="$$old/foldlog.exe" go test -count 1 -run Released $(TESTFLAGS) ./store

planted-bugs:
	FOLDLOG_SIM_PLANT=1 go test -v -count 1 -timeout 0 -run 'Planted' ./internal/test/sim

fuzz:
	grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | sed 's/:func / /' | while read -r file target; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit; \
	done

vet:
	go build ./...
	go vet -tags kafka,s3 ./...
	cd bench && go build -o /dev/null . && go vet ./...
	cd internal/test/clients && go vet ./...

vet-platforms:
	set -e; for platform in $(PLATFORMS); do GOOS=$${platform%/*} GOARCH=$${platform#*/} go vet ./...; done

lint: bin/golangci-lint
	bin/golangci-lint run ./...
	cd bench && ../bin/golangci-lint run ./...
	cd internal/test/clients && ../../../bin/golangci-lint run ./...

bin/golangci-lint:
	GOBIN='$(CURDIR)/bin' go install $(GOLANGCI_LINT)

bench:
	cd bench && go run . -suite peers $(BENCHFLAGS)

# bench-scale needs Linux, and bench-kafka needs Java 17 and Maven.
bench-scale bench-shapes bench-sustained bench-kafka:
	cd bench && go run . -suite $(@:bench-%=%) $(BENCHFLAGS)

# Fails if a program written against the commit BASE would no longer compile.
apidiff: bin/apidiff
	@test -n '$(BASE)' || { echo 'usage: make apidiff BASE=<commit>' >&2; exit 2; }
	@set -e; old=$$(mktemp -d); trap 'rm -rf "$$old"' EXIT; module=$$(go list -m); \
	git archive -o "$$old/base.tar" '$(BASE)'; \
	(cd "$$old" && tar xf base.tar && '$(CURDIR)/bin/apidiff' -m -w api "$$module" 2>errors || { cat errors >&2; exit 1; }); \
	bin/apidiff -m -incompatible "$$old/api" "$$module" >"$$old/breaks" 2>"$$old/errors" || { cat "$$old/errors" >&2; exit 1; }; \
	if [ -s "$$old/breaks" ]; then cat "$$old/breaks"; exit 1; fi; echo 'The API is compatible with $(BASE).'

bin/apidiff:
	GOBIN='$(CURDIR)/bin' go install $(APIDIFF)

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=foldlog-$(VERSION)-$$os-$$arch; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o dist/$$name/ ./cmd/foldlog; \
		cp -R LICENSE README.md CHANGELOG.md CONTRIBUTING.md docs dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done
