# Each target installs what it needs. See scripts/setup.

CARGO ?= cargo
HARTS ?= 1
FERRONIC := target/release/ferronic

.PHONY: all demo test interop vfio-test test-rtl lint synth clean

all:
	@scripts/setup
	$(CARGO) build --release --locked --workspace
	@mkdir -p target/firmware
	$(FERRONIC) image target/firmware/ferronic.img

# The file that the demo stores is the ferronic program itself.
demo: all
	$(FERRONIC) demo $(FERRONIC) --pcap target/demo.pcap

test: test-rtl
	@scripts/setup test
	$(CARGO) test --release --locked --workspace

# Tests a simulated card against real Linux, in a QEMU guest.
interop: all
	tests/linux-peer/interop $(FERRONIC)

test-rtl:
	@scripts/setup
	scripts/test-rtl

# Drives a simulated card through a real kernel's vfio-pci, in a QEMU guest.
vfio-test: all
	tests/vfio-guest/run $(FERRONIC)

lint:
	@scripts/setup lint
	scripts/lint

synth:
	@scripts/setup synth
	scripts/synth $(HARTS)

clean:
	rm -rf target
