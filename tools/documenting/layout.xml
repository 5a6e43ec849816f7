<?xml version="1.0" encoding="UTF-8"?>
<!-- The menu, and a topic's page, which has its functions first. Other pages keep their layout. -->
<doxygenlayout version="2.0">
  <navindex>
    <tab type="pages" visible="yes" title="Manual" intro="The pages of the manual."/>
    <tab type="topics" visible="yes" title="Reference" intro="The API reference, by topic."/>
    <tab type="classlist" visible="yes" title="Classes" intro="Every public class."/>
    <tab type="filelist" visible="yes" title="Headers" intro="Every public header."/>
  </navindex>
  <group>
    <briefdescription visible="yes"/>
    <memberdecl>
      <functions visible="yes" title=""/>
      <classes visible="yes" title=""/>
      <variables visible="yes" title=""/>
      <enums visible="yes" title=""/>
      <typedefs visible="yes" title=""/>
      <concepts visible="yes" title=""/>
      <namespaces visible="yes" title=""/>
      <defines visible="yes" title=""/>
      <membergroups visible="yes"/>
    </memberdecl>
    <detaileddescription visible="yes" title=""/>
    <memberdef>
      <functions visible="yes" title=""/>
      <variables visible="yes" title=""/>
      <enums visible="yes" title=""/>
      <typedefs visible="yes" title=""/>
      <defines visible="yes" title=""/>
    </memberdef>
  </group>
</doxygenlayout>
