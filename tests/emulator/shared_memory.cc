#include "tessera/tests/emulator/shared_memory.h"

#include <link.h>

#include <cstring>
#include <fstream>
#include <span>
#include <vector>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/memory.h"

namespace tessera::emulator {
namespace {

template <typename T>
std::vector<T> ReadArray(std::ifstream& file, size_t offset, size_t bytes) {
  std::vector<T> array(bytes / sizeof(T));
  file.seekg(offset).read(reinterpret_cast<char*>(array.data()), bytes);
  if (!file) Fault("cannot read the program's own symbols");
  return array;
}

uintptr_t LoadAddress() {
  uintptr_t address = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* result) {
        *static_cast<uintptr_t*>(result) = object->dlpi_addr;
        return 1;  // The program itself comes first.
      },
      &address);
  return address;
}

std::vector<std::span<std::byte>> FindSharedVariables() {
  std::ifstream file("/proc/self/exe", std::ios::binary);
  const Elf64_Ehdr header = ReadArray<Elf64_Ehdr>(file, 0, sizeof header).front();
  const auto sections =
      ReadArray<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB) continue;
    const Elf64_Shdr& strings = sections[table.sh_link];
    const auto names = ReadArray<char>(file, strings.sh_offset, strings.sh_size);
    std::vector<std::span<std::byte>> variables;
    for (const Elf64_Sym& symbol : ReadArray<Elf64_Sym>(file, table.sh_offset, table.sh_size)) {
      const char* name = &names[symbol.st_name];
      // Sanitizers add symbols that are named after a variable, but are not mangled.
      if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && std::strncmp(name, "_Z", 2) == 0 &&
          std::strstr(name, "emulated_shared") != nullptr) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a symbol's value is a number.
        auto* address = reinterpret_cast<std::byte*>(LoadAddress() + symbol.st_value);
        variables.emplace_back(address, symbol.st_size);
      }
    }
    return variables;
  }
  Fault("the program is stripped, so its shared memory cannot be found");
}

}  // namespace

void PoisonSharedMemory() {
  static const auto* const kVariables = new std::vector(FindSharedVariables());
  for (const std::span<std::byte> variable : *kVariables) {
    std::memset(variable.data(), kPoison, variable.size());
  }
}

}  // namespace tessera::emulator
