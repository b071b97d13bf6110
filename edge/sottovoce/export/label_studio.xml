<View>
  <Audio name="audio" value="$audio"/>
  <Choices name="emotion" toName="audio" choice="single" required="true">
{choices}
  </Choices>
  <Header value="Valence: unpleasant to pleasant"/>
  <Rating name="valence" toName="audio" maxRating="5"/>
  <Header value="Arousal: calm to excited"/>
  <Rating name="arousal" toName="audio" maxRating="5"/>
</View>
