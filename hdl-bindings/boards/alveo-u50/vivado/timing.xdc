# Exceptions, for after synthesis. The harts' clock and the PCIe block's are related, and paths
# between them are timed like any other.

set pcie_clk [get_clocks -of_objects [get_pins u_pcie_block/user_clk]]
set hart_clk [get_clocks -of_objects [get_pins u_mmcm/CLKOUT0]]
set mac_clk [get_clocks -of_objects [get_pins u_mac_block/gt_txusrclk2]]

# A Gray count is safe while its bits arrive within a cycle of the fastest clock.
set_max_delay 3.0 -datapath_only -from [all_clocks] -to [get_pins -hierarchical -filter {NAME =~ *crossing_q_reg*/D}]
# These are for a queue of frames that is built from LUT RAM.
set_max_delay 3.0 -datapath_only -from $pcie_clk -to $mac_clk
set_max_delay 3.0 -datapath_only -from $mac_clk -to $pcie_clk

# The default MAC address is constant long before PCIe comes up.
set_false_path -from [get_cells -hierarchical -filter {NAME =~ *u_serial_mac/digest_q_reg*}] -to $hart_clk

# The flash has 32 ns from one falling edge of its clock to the next. STARTUPE3 and the chip take
# about 18 of them, and these two limits take 8.
set_max_delay 4.0 -datapath_only -from [list $hart_clk $pcie_clk] -to [get_pins {u_startup/USRCCLKO u_startup/FCSBO u_startup/DO[*] u_startup/DTS[*]}]
set_max_delay 4.0 -datapath_only -from [get_pins {u_startup/DI[*]}] -to $hart_clk

set_false_path -from [get_ports pcie_reset_n]
set_false_path -to [get_ports {led_activity led_green led_yellow hbm_cattrip}]

# The PCIe block is in the lower die, and its adapter must be beside it.
create_pblock pcie
add_cells_to_pblock [get_pblocks pcie] [get_cells {u_pcie_block u_shell/u_pcie}]
resize_pblock [get_pblocks pcie] -add CLOCKREGION_X6Y0:CLOCKREGION_X7Y3
