# Writes ferronic.mcs, from the current folder, to the flash of the one U50 on JTAG. It erases only
# what the file covers, so the factory's image, the firmware and the MAC address stay.

open_hw_manager
connect_hw_server
set cables [get_hw_targets -quiet]
if {[llength $cables] != 1} {
    error "found [llength $cables] JTAG cables; connect only that of the card to be written"
}
open_hw_target
set fpga [get_hw_devices -quiet xcu50*]
if {[llength $fpga] != 1} {
    error "the cable does not lead to one Alveo U50, but to: [get_hw_devices -quiet]"
}

set flash [create_hw_cfgmem -hw_device $fpga [lindex [get_cfgmem_parts mt25qu01g-spi-x1_x2_x4] 0]]
set_property -dict {
    PROGRAM.FILES ferronic.mcs
    PROGRAM.ADDRESS_RANGE use_file
    PROGRAM.UNUSED_PIN_TERMINATION pull-none
    PROGRAM.ERASE 1
    PROGRAM.CFG_PROGRAM 1
    PROGRAM.VERIFY 1
} $flash

# JTAG reaches the flash through a design of Vivado's own, which replaces whatever is running.
create_hw_bitstream -hw_device $fpga [get_property PROGRAM.HW_CFGMEM_BITFILE $fpga]
program_hw_devices $fpga
refresh_hw_device $fpga
program_hw_cfgmem -hw_cfgmem $flash
puts "The flash is written. Turn the host off and on again, so that the card loads it."
