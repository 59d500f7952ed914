# Each target installs what it needs. See scripts/setup.

CARGO ?= cargo
FERRONIC := target/release/ferronic

.PHONY: all demo test interop vfio-test lint clean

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

# Tests a simulated card against real Linux, in a QEMU guest.
interop: all
	tests/linux-peer/interop $(FERRONIC)

# Drives a simulated card through a real kernel's vfio-pci, in a QEMU guest.
vfio-test: all
	tests/vfio-guest/run $(FERRONIC)

lint:
	@scripts/setup lint
	scripts/lint

clean:
	rm -rf target
