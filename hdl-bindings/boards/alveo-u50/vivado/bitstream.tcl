# Builds the card in the current folder: a project, its reports, ferronic.bit and ferronic.mcs.
# scripts/vivado runs it, with the folder of Ibex, the boot ROM's words and the number of harts.

lassign $argv ibex boot_rom harts
set here [file dirname [file normalize [info script]]]
set core_rtl [file normalize $here/../../../rtl]
set primitives $ibex/vendor/lowrisc_ip/ip/prim/rtl
# Below this lies the factory's image, which the card falls back to.
set user_image 0x01002000

create_project -force -part xcu50-fsvh2104-2-e ferronic project
source $here/blocks.tcl

# Vivado works out their order, and leaves out the parts of Ibex that nothing uses.
add_files [concat [glob $here/../rtl/*.sv $core_rtl/*.sv $core_rtl/*/*.sv $ibex/rtl/*.sv] \
    [list $primitives/prim_cipher_pkg.sv $primitives/prim_secded_pkg.sv]]
set_property -dict [list \
    top alveo_u50 \
    generic HARTS=$harts \
    include_dirs [list $primitives $ibex/vendor/lowrisc_ip/dv/sv/dv_utils] \
    verilog_define [list SYNTHESIS BOOT_ROM_HEX=\"[file tail $boot_rom]\"]] [current_fileset]
add_files [list $boot_rom]
add_files -fileset constrs_1 [list $here/pins.xdc $here/timing.xdc]
set_property USED_IN_SYNTHESIS false [get_files timing.xdc]

# A boot ROM that could not be read is otherwise only a warning.
set_msg_config -id {Synth 8-4445} -new_severity ERROR
set_property strategy Performance_ExplorePostRoutePhysOpt [get_runs impl_1]
launch_runs impl_1 -jobs 4
wait_on_run impl_1
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
    error "the build failed; see the logs under [pwd]/project/ferronic.runs"
}

open_run impl_1
report_utilization -hierarchical -file utilisation.txt
report_timing_summary -file timing.txt
report_cdc -file crossings.txt
foreach check {setup hold} {
    set slack [get_property SLACK [get_timing_paths -$check -max_paths 1]]
    if {$slack < 0} {
        error "the card misses its $check time by [expr {-$slack}] ns; see [pwd]/timing.txt"
    }
}

write_bitstream -force ferronic.bit
write_cfgmem -force -format mcs -size 128 -interface SPIx4 \
    -loadbit "up $user_image ferronic.bit" -file ferronic.mcs
