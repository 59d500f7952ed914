# Each target installs what it needs. See scripts/setup.

CARGO ?= cargo
FERRONIC := target/release/ferronic

.PHONY: all demo test lint clean

all:
	@scripts/setup
	$(CARGO) build --release --locked --workspace
	@mkdir -p target/firmware
	$(FERRONIC) image target/firmware/ferronic.img

# The file that the demo stores is the ferronic program itself.
demo: all
	$(FERRONIC) demo $(FERRONIC) --pcap target/demo.pcap

test:
	@scripts/setup test
	$(CARGO) test --release --locked --workspace

lint:
	@scripts/setup lint
	scripts/lint

clean:
	rm -rf target
