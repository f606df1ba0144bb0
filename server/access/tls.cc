#include "server/access/tls.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "server/access/whole_file.h"

namespace hashery {
namespace {

template <typename Object>
using Freed = std::unique_ptr<Object, void (*)(Object*)>;

// Reads the file into `text`, and gives the first object in it.
template <typename Object>
absl::StatusOr<Freed<Object>> ReadPem(const std::string& path, std::string& text,
                                      absl::string_view expected,
                                      Object* (*parse)(BIO*, Object**, pem_password_cb*, void*),
                                      void (*free)(Object*)) {
  HASHERY_ASSIGN_OR_RETURN(text, ReadWholeFile(path));
  const Freed<BIO> input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free_all);
  // Without this, OpenSSL would ask for a password on the terminal.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  if (Freed<Object> object(parse(input.get(), nullptr, no_password, nullptr), free); object)
    return object;
  return InvalidArgument(QuotedPath(path), " does not hold ", expected, " in PEM form");
}

absl::StatusOr<Freed<X509>> ReadCertificate(const std::string& path, std::string& text) {
  return ReadPem(path, text, "a certificate", PEM_read_bio_X509, X509_free);
}

}  // namespace

absl::StatusOr<TlsFiles> TlsFiles::Read(const std::string& certificates, const std::string& key,
                                        const std::string& client_authorities) {
  TlsFiles files;
  HASHERY_ASSIGN_OR_RETURN(
      const Freed<X509> certificate,
      WithContext(ReadCertificate(certificates, files.certificates), "--tls-cert"));
  HASHERY_ASSIGN_OR_RETURN(const Freed<EVP_PKEY> secret,
                           WithContext(ReadPem(key, files.key, "an unencrypted private key",
                                               PEM_read_bio_PrivateKey, EVP_PKEY_free),
                                       "--tls-key"));
  if (X509_check_private_key(certificate.get(), secret.get()) != 1) {
    return InvalidArgument("--tls-key: ", QuotedPath(key), " is not the key of --tls-cert");
  }
  if (client_authorities.empty()) return files;
  HASHERY_RETURN_IF_ERROR(WithContext(
      ReadCertificate(client_authorities, files.client_authorities).status(), "--tls-client-ca"));
  return files;
}

}  // namespace hashery
