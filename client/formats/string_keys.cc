#include "client/formats/string_keys.h"

// Inlined, so that the client's users have no library more to link.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace hashery {

void AppendStringKey(std::string_view text, std::string& keys) {
  XXH128_canonical_t key;
  XXH128_canonicalFromHash(&key, XXH3_128bits(text.data(), text.size()));
  keys.append(reinterpret_cast<const char*>(key.digest), sizeof(key.digest));
}

}  // namespace hashery
