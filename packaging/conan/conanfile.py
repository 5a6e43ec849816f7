"""Packages the checkout: conan create packaging/conan -s compiler.cppstd=20

It is ConanCenter's recipe, with the checkout in place of a release archive.
"""

import os
import re

from center.conanfile import SpanclConan
from conan.tools.files import copy, load

SOURCES = (
    *("CMakeLists.txt", "LICENSE", "include/*"),
    *("packaging/cmake/*", "packaging/compiled/*", "packaging/spancl.pc.in"),
    *("packaging/spancl-report", "tools/reporting/*.py", "tools/locate.py"),
)


class SpanclCheckout(SpanclConan):
    url = None
    homepage = None
    exports = "center/conanfile.py"
    test_package_folder = "../../tests/integration/consumers/conan"

    @property
    def _checkout(self) -> str:
        return os.path.join(self.recipe_folder, "..", "..")

    def set_version(self) -> None:
        header = load(self, os.path.join(self._checkout, "include/spancl/version.hpp"))
        self.version = ".".join(re.findall(r"#define SPANCL_VERSION_[A-Z]+ (\d+)", header))

    def export_sources(self) -> None:
        folder = os.path.join(self.export_sources_folder, "src")
        for pattern in SOURCES:
            copy(self, pattern, self._checkout, folder, excludes=(".*", "build*"))

    def source(self) -> None:
        """There is nothing to download."""
