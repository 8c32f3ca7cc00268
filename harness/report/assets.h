#pragma once
// The files of assets/, which assets.cmake embeds in the library.

#include <string_view>

namespace kg::assets {

extern const std::string_view head, style, body, script;

}  // namespace kg::assets
