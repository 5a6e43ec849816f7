"""Packages the checkout: conan create packaging/conan -s compiler.cppstd=20

It is ConanCenter's recipe, with the checkout in place of a release archive.
"""

import os
import runpy

from center.conanfile import SpanclConan
from conan.tools.files import copy

SOURCES = (
    *("CMakeLists.txt", "LICENSE", "include/*", "simulator/*"),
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
        script = runpy.run_path(os.path.join(self._checkout, "tools/version.py"))
        self.version = script["version"]()

    def export_sources(self) -> None:
        folder = os.path.join(self.export_sources_folder, "src")
        for pattern in SOURCES:
            copy(self, pattern, self._checkout, folder, excludes=(".*", "build*", "*.pyc"))

    def source(self) -> None:
        """There is nothing to download."""
