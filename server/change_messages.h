#pragma once

// As table_messages.h, for ChangeService.

#include <utility>

#include "engine/verbs/grid/read_voxel_changes.h"
#include "engine/verbs/table/apply_changes.h"
#include "engine/verbs/table/read_changes.h"
#include "hashery/v1/changes.pb.h"
#include "server/voxel_messages.h"

namespace hashery {

inline verbs::ChangeQuery ReadQuery(const v1::ChangeQuery& message) {
  return {message.since(), message.cursor(), message.page_rows()};
}

inline absl::StatusOr<verbs::ReadChanges> ReadVerb(const v1::ReadChangesRequest& message) {
  return verbs::ReadChanges{ReadQuery(message.query()),
                            ReadNames(message.has_columns(), message.columns())};
}

inline absl::StatusOr<verbs::ReadVoxelChanges> ReadVerb(
    const v1::ReadVoxelChangesRequest& message) {
  return verbs::ReadVoxelChanges{ReadQuery(message.query())};
}

inline absl::StatusOr<verbs::ApplyChanges> ReadVerb(const v1::ApplyChangesRequest& message,
                                                    ReadTensor read) {
  verbs::ApplyChanges apply{.version = message.version(), .base_version = message.base_version()};
  HASHERY_ASSIGN_OR_RETURN(apply.keys, WithContext(read(message.keys()), "keys"));
  HASHERY_ASSIGN_OR_RETURN(apply.columns, ReadColumns(message, read));
  HASHERY_ASSIGN_OR_RETURN(apply.erased, WithContext(read(message.erased()), "erased"));
  return apply;
}

template <typename Rows, typename Message>
void WriteReply(const verbs::ChangePage<Rows>& page, Message* reply, ReplyTensors& tensors) {
  WriteReply(page.written, reply->mutable_written(), tensors);
  tensors.push_back({reply->mutable_erased(), page.erased});
  reply->mutable_progress()->set_version(page.progress.version);
  reply->mutable_progress()->set_cursor(page.progress.cursor);
}

}  // namespace hashery
