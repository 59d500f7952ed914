# Runs the scripts of ../vivado under plain Tcl, where Vivado's commands only record their arguments.
# That finds slips of syntax, missing files and ports without a pin. It shows nothing about Vivado.
#
# Usage: tclsh vivado_dry_run.tcl IBEX BOOT_ROM HARTS

set board [file dirname [file dirname [file normalize [info script]]]]
set calls {}
set slack_found 0.1

proc unknown {command args} {
    dict lappend ::calls $command $args
    switch -glob -- "$command $args" {
        {get_property PROGRESS *} { return 100% }
        {get_property SLACK *} { return $::slack_found }
        {get_ports *} { return [lindex $args 0] }
        default { return $command }
    }
}

proc expect {condition problem} {
    if {![uplevel [list expr $condition]]} {
        puts stderr "error: $problem"
        exit 1
    }
}

foreach script {bitstream.tcl pins.xdc timing.xdc} { source $board/vivado/$script }
foreach call [dict get $calls add_files] {
    foreach path [lindex $call end] { expect {[file exists $path]} "$path is missing" }
}
expect {[dict exists $calls write_cfgmem]} "no flash image is written"

foreach call [dict get $calls set_property] {
    if {[lindex $call 1 0] eq "PACKAGE_PIN"} {
        set pin [lindex $call 1 1]
        expect {![info exists port_on($pin)]} "pin $pin has two ports"
        set port_on($pin) [lindex $call 2]
        set pinned([lindex $call 2]) 1
    }
}
set top [read [open $board/rtl/alveo_u50.sv]]
set bits 0
foreach {-> highest name} [regexp -all -inline {(?:in|out)put +logic +(?:\[(\d+):0\] )?(\w+)} $top] {
    if {[regexp {^(.*)_n$} $name -> pair] && [string first ${pair}_p $top] >= 0} continue
    for {set bit 0} {$bit <= ($highest eq "" ? 0 : $highest)} {incr bit; incr bits} {
        set port [expr {$highest eq "" ? $name : "$name\[$bit\]"}]
        expect {[info exists pinned($port)]} "$port has no pin"
    }
}
expect {$bits == [array size pinned]} "a pin is given to a port that does not exist"

set calls {}
set slack_found -0.1
expect {[catch {source $board/vivado/bitstream.tcl}] && ![dict exists $calls write_bitstream]} \
    "a bitstream that misses its timing is written"

rename puts say
proc puts {args} { if {[llength $args] > 1} { say {*}$args } }
source $board/vivado/program.tcl
expect {[dict exists $calls program_hw_cfgmem]} "the flash is not programmed"
