PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(or $(shell command -v python$(PYTHON_VERSION)),python3)
# The last release. No change to proto/ may break its clients. Move it on with each release.
RELEASED := 7c37d0db55391eafab56d421c4bf4bc68ce1593b
BIN := .venv/bin
# The chat has a rule of its own, which knows when it is out of date.
PIP := THREADKEEP_BUILD_CHAT=never $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Tests spend much of their time waiting, so even two cores are worth three workers.
WORKERS ?= 3
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile
BIOME := clients/typescript/node_modules/.bin/biome
GO_PROGRAMS := $(wildcard tests/*/programs/*/main.go)
PROTOC := PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iproto
STUBS := clients/python/threadkeep/v1
PROTOS := $(wildcard proto/threadkeep/v1/*.proto)
BLOCKING := clients/python/threadkeep/client/blocking
GENERATED := $(STUBS) $(BLOCKING) clients/go/gen clients/typescript/src/gen docs/api.md
TYPESCRIPT := clients/typescript/node_modules/.package-lock.json
WEB := clients/web/node_modules/.package-lock.json
EXAMPLES := examples/ai-sdk examples/assistant-ui
STACKS := $(EXAMPLES:=/node_modules/.package-lock.json)
CHAT := server/threadkeep/api/http/chat/index.html
GO_PLUGINS := .tools/go/bin/protoc-gen-go
VITESS := .tools/vitess/bin/vttestserver
AGENTS := tests/frameworks/agents
FRAMEWORKS := $(patsubst $(AGENTS)/%/,.tools/frameworks/%/.done,$(wildcard $(AGENTS)/*/))
UV := .tools/frameworks/uv/bin/uv
NPM := $(shell command -v npm)
ORACLE := $(if $(NPM),tests/oracle/node_modules/.package-lock.json)

.PHONY: run test test-vitess campaign bench lint format generate check-generated check-breaking
.PHONY: bytecode test-slow test-faults test-stacks test-frameworks test-model tools wheel constraints framework-pins

run: .venv/.run  ## Serve the demo agent and the web chat. Pass flags in ARGS.
	$(if $(NPM),-@$(MAKE) --silent $(CHAT),@echo 'Without npm there is no web chat.') >&2
	THREADKEEP_WORKSPACE="$${THREADKEEP_WORKSPACE:-.threadkeep/workspace}" $(BIN)/threadkeep serve $(ARGS)

test: bytecode $(ORACLE) $(if $(NPM),$(TYPESCRIPT) $(CHAT)) tools  ## Run the tests. Pass pytest's flags in ARGS.
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: bytecode $(ORACLE) $(TYPESCRIPT) $(CHAT) tools  ## Build and install the package, and run other long tests.
	$(PYTEST) -m slow $(ARGS)

test-faults: bytecode $(ORACLE) tools  ## Kill, freeze and overload real processes.
	$(PYTEST) tests/faults tests/handover $(ARGS)

test-stacks: bytecode $(TYPESCRIPT) $(CHAT) $(STACKS)  ## Run the AI SDK and assistant-ui in a browser.
	$(PYTEST) tests/stacks $(ARGS)

test-vitess: bytecode $(ORACLE) tools $(VITESS)  ## Run the store's and instances' tests on two shards.
	THREADKEEP_TEST_VITESS=1 $(BIN)/pytest tests/integration/test_store.py \
		tests/integration/test_links.py tests/integration/test_files.py \
		tests/integration/test_admin.py tests/integration/test_search.py \
		tests/integration/test_webhooks.py tests/integration/test_exports.py \
		tests/integration/test_feedback.py tests/integration/test_thread_lists.py \
		tests/integration/test_erasure.py::test_nothing_is_left_of_an_erased_user \
		tests/integration/test_record_run.py tests/faults/test_instances.py tests/vitess $(ARGS)

test-frameworks: .venv/.dev $(ORACLE) $(FRAMEWORKS)  ## Run real agent frameworks behind the server.
	$(BIN)/pytest tests/frameworks $(ARGS)

test-model: .venv/.dev  ## Chat with the real model in OPENAI_BASE_URL and OPENAI_MODEL.
	$(BIN)/pytest tests/real_model $(ARGS)

campaign: bytecode tools  ## Run the long form of the fault campaign.
	$(BIN)/python -m tests.faults.campaign $(ARGS)

bench: .venv/.dev $(TYPESCRIPT) $(CHAT) $(STACKS) tools  ## Measure against a bare relay and any peers.
	$(BIN)/python -m tests.bench $(ARGS)

lint: .venv/.dev $(TYPESCRIPT) $(WEB) $(STACKS)
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	cd clients/typescript && npm run --silent lint
	for each in clients/web $(EXAMPLES); do (cd $$each && npm run --silent lint) || exit; done
	cd tests && ../$(BIOME) check --error-on-warnings .
	test -z "$$(gofmt -l clients/go tests/sdks tests/bench | tee /dev/stderr)"
	cd clients/go && go vet ./... && for each in $(GO_PROGRAMS); do go vet ../../$$each || exit; done

format: .venv/.dev $(TYPESCRIPT) $(WEB) $(STACKS)
	cd clients/typescript && npm run --silent format
	for each in clients/web $(EXAMPLES); do (cd $$each && npm run --silent format) || exit; done
	cd tests && ../$(BIOME) check --write .
	gofmt -w clients/go tests/sdks tests/bench
	$(BIN)/buf format --write
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

generate: .venv/.dev $(TYPESCRIPT) $(GO_PLUGINS)  ## Write all stubs anew, and the blocking client.
	$(BIN)/buf generate
	$(BIN)/buf build -o - | $(BIN)/python proto/reference.py > docs/api.md
	rm -f $(STUBS)/*_pb2*
	$(PROTOC) --python_out=clients/python --mypy_out=quiet:clients/python $(PROTOS)
	$(PROTOC) --grpc_python_out=clients/python --mypy_grpc_out=quiet:clients/python \
		$(filter %_service.proto,$(PROTOS))
	$(BIN)/python clients/python/make_blocking.py
	$(BIN)/ruff check --quiet --fix --unsafe-fixes $(BLOCKING)
	$(BIN)/ruff format --quiet $(BLOCKING)

check-generated: generate
	@test -z "$$(git status --porcelain $(GENERATED) | tee /dev/stderr)" \
		|| { echo "The stubs are out of date: commit what 'make generate' wrote."; exit 1; }

check-breaking: .venv/.dev  ## Fail if the API would break a client of the last release.
	git archive $(RELEASED) buf.yaml proto | $(BIN)/buf breaking --against '-#format=tar'

# Tests start hundreds of servers. Where Python writes no bytecode, each would compile it all again.
bytecode: .venv/.dev
	@$(BIN)/python -m compileall -q server clients/python

tools:  ## Install MySQL, MinIO, grpcurl and Helm into .tools, unless they are on the path.
	@.ci/install-tools

wheel: .venv/.dev
	THREADKEEP_BUILD_CHAT=always $(BIN)/python -m build --wheel

constraints:  ## Pin the newest versions that pyproject.toml allows.
	rm -rf .venv-pins && $(PYTHON) -m venv .venv-pins
	THREADKEEP_BUILD_CHAT=never .venv-pins/bin/pip install --quiet '.[dev]'
	.venv-pins/bin/pip freeze --exclude threadkeep > constraints.txt
	rm -rf .venv-pins

framework-pins: $(UV)  ## Pin the newest versions of the Python frameworks.
	for each in $(AGENTS)/*/requirements.in; do $(UV) pip compile --quiet --system-certs --upgrade \
		--python-version $(PYTHON_VERSION) --no-header --no-annotate $$each -o $${each%.in}.txt || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.run

$(CHAT): $(WEB) $(shell find clients/web/src clients/typescript/src) $(wildcard clients/web/*.*)
	cd clients/web && npm run --silent build

$(VITESS): tests/vitess/go.mod | tools
	cd tests/vitess && GOBIN="$(CURDIR)/$(@D)" go install tool
	cd tests/vitess && cp -R "$$(go list -m -f '{{.Dir}}' vitess.io/vitess)/config" $(CURDIR)/$(@D)/..
	chmod -R u+w $(@D)/..
	@touch $@

$(UV):
	$(PYTHON) -m venv .tools/frameworks/uv
	$(@D)/pip install --quiet --disable-pip-version-check uv==0.14.0

.tools/frameworks/%/.done: $(AGENTS)/%/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(dir $(UV))python $(@D)
	$(UV) pip sync --quiet --system-certs --python $(@D) $<
	@touch $@

.tools/frameworks/mastra/.done: $(wildcard $(AGENTS)/mastra/*.*)
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --no-audit --no-fund
	@touch $@

$(GO_PLUGINS): clients/go/go.mod
	cd clients/go && GOBIN="$(CURDIR)/$(@D)" go install tool
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --include=dev --no-audit --no-fund
