<?xml version="1.0" encoding="UTF-8"?>
<!-- The menu. The pages keep their default layout. -->
<doxygenlayout version="2.0">
  <navindex>
    <tab type="pages" visible="yes" title="Manual" intro="The pages of the manual."/>
    <tab type="topics" visible="yes" title="Reference" intro="The API reference, by topic."/>
    <tab type="classlist" visible="yes" title="Classes" intro="Every public class."/>
    <tab type="filelist" visible="yes" title="Headers" intro="Every public header."/>
  </navindex>
</doxygenlayout>
