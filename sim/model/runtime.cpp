// Verilator's run-time library, and the functions that Rust calls on any card.

#include <cstdarg>
#include <string>

#include "card.h"
#include "verilated.cpp"
#include "verilated_fst_c.cpp"
#include "verilated_threads.cpp"

namespace {

constexpr size_t kMaxPrinted = 4096;
thread_local std::string printed;

}  // namespace

int ferronic_print(const char* format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (printed.size() > kMaxPrinted) printed.erase(0, printed.size() - kMaxPrinted);
  printed += line;
  return length;
}

Card::Card() {
  context.threads(1);
  context.fatalOnError(false);
  context.traceEverOn(true);
}

extern "C" {

size_t ferronic_pins_size() { return sizeof(Inputs) + sizeof(Outputs); }

// Returns null, or what the RTL printed if an assertion failed.
const char* ferronic_card_run(Card* card, uint64_t cycle, const Inputs* in, Outputs* out) {
  // Verilator finds the context through the thread, and cards share threads.
  Verilated::threadContextp(&card->context);
  card->run(cycle, *in, *out);
  if (!card->context.gotError()) return nullptr;
  card->context.gotError(false);
  card->context.gotFinish(false);
  thread_local std::string failure;
  failure = std::exchange(printed, {});
  return failure.c_str();
}

void ferronic_card_fill_rom(Card* card, const uint8_t* bytes, size_t length) {
  card->fill_rom(bytes, length);
}

void ferronic_card_trace(Card* card, const char* path) {
  Verilated::threadContextp(&card->context);
  card->wave = std::make_unique<VerilatedFstC>();
  card->trace(*card->wave);
  card->wave->open(path);
}

void ferronic_card_free(Card* card) {
  Verilated::threadContextp(&card->context);
  delete card;
}
}
