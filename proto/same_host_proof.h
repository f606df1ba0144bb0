#pragma once

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <fstream>
#include <string>

#include "hashery/v1/session.pb.h"
#include "proto/local_token_terms.h"

// The sums of a same-host Challenge, as same_host.proto gives them.

namespace hashery {

inline std::string Sign(const std::string& secret, const std::string& text) {
  std::string signature(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(),
       reinterpret_cast<unsigned char*>(signature.data()), nullptr);
  return signature;
}

inline std::string AnswerToChallenge(const v1::SameHost& channel, const std::string& nonce) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return Sign(channel.proof(),
              nonce + boot + (channel.socket().starts_with('@') ? NetworkNamespace() : ""));
}

// The time that it takes tells nothing of where they differ.
inline bool AreSameSecret(absl::string_view one, absl::string_view other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace hashery
